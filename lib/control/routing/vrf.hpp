#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "control/routing/next_hop_groups.hpp"
#include "datapath/detour_plan.hpp"

namespace ipoib {

enum class RouteSource : uint8_t {
  address,
  kernel_local,
  file,
  kernel,
  // The file's copy of a route that it installed in the kernel. It counts only where the kernel
  // prefers one by an interface of its own, as with a default route on the management network.
  standby,
  proxy,  // to a host that proxy ARP has found
};

struct Route {
  RouteSource source = RouteSource::file;
  uint32_t metric = 0;
  FibEntry::Kind kind = FibEntry::Kind::none;  // unless it has next hops
  DetourReason detour = DetourReason::none;    // if that is its kind
  std::shared_ptr<const NextHopGroups::Group> via;
  NextHopGroups::Users::iterator as_user;  // Vrf sets it

  FibEntry target() const { return via ? via->target() : FibEntry(kind, uint32_t(detour)); }
};

// Null if there is none, or only an inactive standby route.
const Route* best_of(const std::vector<Route>& candidates);

// The RIB of one VRF, or of a table that an `ip rule` names: routes from every source. The best for
// each prefix goes into the FIB.
class Vrf final : Pinned, private NextHopGroups::Rib {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    // Called once the FIB has it. Null if the prefix has no route now.
    virtual void on_best_route(const IpPrefix& prefix, const Route* best) = 0;
  };

  Vrf(Tables& tables, std::string name);
  ~Vrf();

  const std::string& name() const { return name_; }
  RoutingDomain& domain() const { return *domain_; }

  // Replaces the same source's route to the prefix.
  void set(const IpPrefix& prefix, Route route);
  void erase(const IpPrefix& prefix, RouteSource source);
  // Removes a slice of the routes, which spares the destructor that work. False once none is left.
  bool clear_some();

  const std::map<IpPrefix, std::vector<Route>>& routes() const { return routes_; }
  void add_observer(Observer& observer) { observers_.push_back(&observer); }
  void remove_observer(Observer& observer) { std::erase(observers_, &observer); }

 private:
  void replace(const IpPrefix& prefix, RouteSource source, std::optional<Route> route);
  void reroute(const IpPrefix& prefix) override;

  Tables& tables_;
  std::string name_;
  std::shared_ptr<RoutingDomain> domain_;
  std::map<IpPrefix, std::vector<Route>> routes_;
  std::vector<Observer*> observers_;
  bool reported_full_ = false;
};

}  // namespace ipoib
