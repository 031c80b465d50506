#pragma once

#include <list>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "control/link/hca_port.hpp"

namespace ipoib {

// The adapters, and those of their ports that are in service.
class HcaPorts : Pinned {
 public:
  HcaPorts(Context& context, const InfinibandDriver& driver) : context_(context), driver_(driver) {}

  // From now on, find() gives an awaited port for each of the interface's ports that is absent now,
  // and advance() looks for that. Throws Error for any other fault.
  void await_if_absent(const config::InfinibandInterface& settings) {
    find(settings, /*may_wait=*/true);
  }
  // An interface's own port, then any backup. Both throw Error.
  std::vector<hca::Identity> find(const config::InfinibandInterface& settings,
                                  bool may_wait = false);
  // Opens it if it is not in service yet.
  HcaPort& open(const hca::Identity& identity);
  void close_if(const auto& is_unused) { ports_.remove_if(is_unused); }
  void advance();

  std::list<HcaPort>& all() { return ports_; }
  const std::list<HcaPort>& all() const { return ports_; }

 private:
  struct Query {
    hca::Selector selector;
    std::optional<hca::Selector> beside;  // the port whose device it is on, if it names none
  };
  struct Awaited {
    Query query;
    std::string cause;  // when it was first looked for
  };

  hca::Identity find_port(Query query, bool may_wait);
  hca::Identity look_up(const Query& query);
  HcaPort* in_service(const hca::Identity& identity);
  // Returns whether it has been merged into another.
  bool look_for(HcaPort& awaited);

  Context& context_;
  InfinibandDriver driver_;
  std::list<HcaPort> ports_;
  std::map<Guid, Awaited> awaited_;  // by placeholder GUID
  std::optional<hca::Identity> default_port_;
  Instant next_look_{};
};

inline bool same_port(const hca::Identity& a, const hca::Identity& b) {
  return a.port_guid == b.port_guid;
}

}  // namespace ipoib
