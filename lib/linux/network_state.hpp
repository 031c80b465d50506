#pragma once

#include <set>
#include <vector>

#include "base/handle.hpp"
#include "linux/link_store.hpp"
#include "linux/listener.hpp"
#include "linux/nexthop_store.hpp"
#include "linux/route_store.hpp"
#include "linux/rule_store.hpp"

namespace ipoib::kernel {

// A copy of a namespace's links, addresses, nexthop objects, rules and routes. It does no I/O.
//
// Linux changes the FIB without a notification when a link, an IPv4 address or a nexthop object
// comes or goes. This class makes the same changes, to just the routes that depend on it.
class NetworkState : Pinned {
 public:
  // What an update has meant for the FIB.
  enum class Consequence : uint8_t {
    none,
    derived,  // it has made, or begun, the changes that the kernel does not announce
    unknown,  // only a dump can tell
  };

  explicit NetworkState(Listener& listener)
      : listener_(listener), routes_(links_, nexthops_, listener) {}

  // Not while routes().is_editing().
  Consequence update(const LinkReport& report);
  // `has_every_address`: no notification has been lost since the addresses were dumped.
  Consequence update(const AddressReport& report, bool has_every_address);
  Consequence update(const LinkdownReport& report);
  Consequence update(const NexthopReport& report);
  Consequence update(RouteReport report, bool is_dumped);

  // The link, its addresses, and the routers and routes by it.
  void report_again_by(int ifindex);
  // Rules and routers are reported only by this, so that a run of changes is one report.
  void report_the_rest();

  LinkStore& links() { return links_; }
  const LinkStore& links() const { return links_; }
  NexthopStore& nexthops() { return nexthops_; }
  RuleStore& rules() { return rules_; }
  RouteStore& routes() { return routes_; }
  const RouteStore& routes() const { return routes_; }

 private:
  Consequence follow_link(const LinkReport& before, const LinkReport& now);
  void revive_hops(Family family, int ifindex);
  bool review_ignored_hops(Family family, int ifindex);
  bool forget_source(const AddressReport& report);
  void review_nexthop(uint32_t id, RouteStore::Effect effect);
  void remove_nexthop(uint32_t id);
  bool remove_nexthops_on(int ifindex);
  void discount_ignored_hops(Family family, ListedRoute& route);
  bool remove_routes_from(const RouteKey& local, int ifindex);

  Listener& listener_;
  LinkStore links_;
  NexthopStore nexthops_;
  RuleStore rules_;
  RouteStore routes_;
  std::set<int> links_with_doubtful_hops_;
};

}  // namespace ipoib::kernel
