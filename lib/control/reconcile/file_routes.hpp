#pragma once

#include <list>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "control/reconcile/parts.hpp"
#include "linux/wanted.hpp"

// The routes that the file gives, by its addresses and by its [[route]] tables.
namespace ipoib::reconcile {

// Of what stands for it in the kernel.
std::string kernel_name_of(const Member& member);

// Linux reads an IPv6 metric of 0 as 1024. It becomes 1, and others of the prefix move up if they
// must, also those that only the engine has, so that the order is the file's.
// What follows takes routes from this.
std::vector<config::Route> with_linux_metrics(std::vector<config::Route> routes,
                                              const std::list<Member>& members);

// Those that the host can have. They reach the engine by netlink, like any others.
std::vector<kernel::WantedRoute> routes_for_kernel(const std::vector<config::Route>& routes,
                                                   const std::list<Member>& members);

// The rest, and standby copies of those.
class EngineRoutes {
 public:
  // The members must run.
  void install(const Parts& parts, const std::vector<config::Route>& routes,
               const std::list<Member>& members);

 private:
  using Key = std::tuple<std::string, IpPrefix, RouteSource>;

  // Since a VRF cannot be searched by source. Nothing else puts these in, so it cannot be wrong.
  std::set<Key> installed_;
};

}  // namespace ipoib::reconcile
