#pragma once

#include <map>
#include <string>
#include <vector>

#include "protocol/fabric/sa_client.hpp"

namespace ipoib::fabric {

enum class PathState : uint8_t {
  resolving,
  ready,
  checking,  // in use while the SA is asked again
  failed,    // and still being queried
};
std::string_view to_string(PathState state);

struct PathInfo {
  Gid gid;
  PathState state{};
  std::optional<PathRecord> record;
  uint32_t users = 0;
  std::string last_failure;  // empty once the SA has given the path
};

// The path records of one interface. The SA is asked once for each GID, and again only for a
// reason.
class Paths : Pinned {
 public:
  static constexpr size_t capacity = 1 << 17;
  // How long the SA must keep denying a working path to take it away. An SM that is still sweeping
  // denies paths that exist.
  static constexpr Duration grace = 8s;

  // Called only when the SA answers. It may call back into Paths, but not destroy it.
  class Listener {
   public:
    // The first record, or one that differs from the last.
    virtual void path_ready(const Gid& gid, const PathRecord& record, Instant now) = 0;
    // There is no record, or no longer. Once for each cause: queries go on until release().
    virtual void path_failed(const Gid& gid, std::string_view cause, Instant now) = 0;

   protected:
    ~Listener() = default;
  };

  Paths(SaClient& sa, Pkey pkey, Listener& listener, uint64_t seed);

  // The broadcast group's, for queries from now on.
  void set_traffic_class(uint8_t traffic_class) { traffic_class_ = traffic_class; }

  // Counted. False, with nothing to release, at capacity. If the path is known already the listener
  // is not told again: use find().
  [[nodiscard]] bool acquire(const Gid& gid, Instant now);
  void release(const Gid& gid);
  // Valid until the next call that is not const.
  const PathRecord* find(const Gid& gid) const;
  std::optional<PathState> state(const Gid& gid) const;

  // After a port event or a change of SM. It asks for 1,000 paths a second, behind new ones.
  void refresh_all(Instant now);
  // After a packet from an unexpected LID, trap 64 or 65, or an unanswered probe. It costs at most
  // one query a second for each GID, and nothing for a GID that nobody has acquired.
  void suspect(const Gid& gid, Instant now);
  void advance(Instant now);

  // In order of destination.
  std::vector<PathRecord> save() const;
  // Takes what save() gave, in place of any earlier. acquire() then has such a path at once, and
  // checks it as refresh_all() would.
  void inherit(std::vector<PathRecord> records) { inherited_ = std::move(records); }

  size_t size() const { return paths_.size(); }
  std::vector<PathInfo> list(const Gid& from = {}, size_t most = SIZE_MAX) const;
  // Only those that have no record, which is far quicker.
  std::vector<PathInfo> list_missing() const;

 private:
  struct Path {
    uint32_t users = 0;
    std::optional<PathRecord> record;
    SaClient::Ticket query;
    bool urgent = false;     // of the pending query, or of the next one
    bool ask_again = false;  // the pending query was sent before the last suspect()
    Instant next_suspicion = Instant::min();
    MadStatus refusal = MadStatus::ok;
    uint32_t refusals = 0;
    Instant refused_since;
  };

  PathState state_of(const Gid& gid, const Path& path) const;
  PathInfo info_of(const Gid& gid, const Path& path) const;
  const PathRecord* find_inherited(const Gid& gid) const;
  void ask(const Gid& gid, Path& path, Instant now);
  void ask_soon(const Gid& gid, Path& path, Instant now);
  void on_answer(const Gid& gid, const SaMessage& answer, Instant now);
  void on_refusal(const Gid& gid, Path& path, MadStatus status, Instant now);

  SaClient& sa_;
  Pkey pkey_;
  Listener& listener_;
  Random random_;
  uint8_t traffic_class_ = 0;
  std::map<Gid, Path> paths_;
  Agenda<Gid> due_;
  std::vector<PathRecord> inherited_;
  Instant next_inherited_check_;
};

}  // namespace ipoib::fabric
