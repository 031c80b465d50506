#pragma once

#include <deque>
#include <map>
#include <set>
#include <vector>

#include "protocol/fabric/sa_client.hpp"

namespace ipoib::fabric::test {

inline constexpr Lid sm_lid{1};
inline const Gid our_gid = Gid::of(Guid{0x100});

Gid peer_gid(uint32_t number);

// An SA with OpenSM's rules for memberships, wired to one SaClient on a virtual clock.
class ModelSa {
 public:
  struct Group {
    McMemberRecord record;
    uint8_t our_state = 0;
    bool other_full_member = false;
    bool well_known = false;
  };
  struct Sent {
    Instant at;
    SaMessage message;
  };

  explicit ModelSa(uint64_t seed = 1);

  // Steps of a millisecond, with `tick` and the client's advance() on every tenth.
  void run(Duration span, const std::function<void()>& tick = {});
  Group& add_group(const Gid& mgid, bool well_known = false);
  // What a Delete from our port does, whoever sent it. False if the SA refuses.
  bool remove_bits(const Gid& mgid, uint8_t bits);
  uint8_t our_state(const Gid& mgid) const;
  void report(Trap trap, const Gid& gid, Lid from = sm_lid);
  size_t count(const std::function<bool(const SaMessage&)>& matches) const;

  Instant now = Instant{} + 1h;
  std::vector<SaState> states;
  SaClient client;
  std::vector<Sent> sent;

  std::map<Gid, Group> groups;
  std::map<Gid, Lid> ports;
  std::set<Trap> subscriptions;

  uint32_t loss_percent = 0;  // each way
  Duration delay = 1ms;
  // Above 0, it serves one request a millisecond and drops those that find this many waiting.
  size_t queue_limit = 0;
  bool knows_send_only_full = true;
  // Answers in the SA's place where it returns a status.
  std::function<std::optional<MadStatus>(const SaMessage&)> refuse;
  std::function<bool(const SaMessage&)> ignore;

 private:
  void receive(const Mad& mad);
  void serve(const SaMessage& request);
  MadStatus serve(MadMethod method, uint64_t mask, McMemberRecord& record);
  MadStatus serve(PathRecord& record) const;
  bool lost() { return random_.next() % 100 < loss_percent; }

  Random random_;
  uint16_t next_mlid_ = 0xc000;
  std::deque<SaMessage> waiting_;
  std::multimap<Instant, Mad> answers_;
  uint64_t steps_ = 0;
};

}  // namespace ipoib::fabric::test
