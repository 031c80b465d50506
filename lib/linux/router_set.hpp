#pragma once

#include <map>
#include <set>
#include <utility>

#include "linux/listener.hpp"

namespace ipoib::kernel {

// The gateways that routes and nexthop objects name, each counted. Changes wait for report(), so
// that replacing a route reports nothing.
class RouterSet {
 public:
  // A hop without a gateway is ignored.
  void add(const Hop& hop) {
    if (hop.gateway && users_[{hop.ifindex, *hop.gateway}]++ == 0) flip(hop);
  }
  void remove(const Hop& hop) {
    if (!hop.gateway) return;
    const auto known = users_.find({hop.ifindex, *hop.gateway});
    if (--known->second != 0) return;
    users_.erase(known);
    flip(hop);
  }

  void report(Listener& listener) {
    for (const Router& router : std::exchange(changed_, {})) {
      listener.on_router(router.first, router.second, users_.contains(router));
    }
  }
  void report_again_by(int ifindex, Listener& listener) const {
    for (auto at = users_.lower_bound({ifindex, {}});
         at != users_.end() && at->first.first == ifindex; ++at) {
      listener.on_router(ifindex, at->first.second, true);
    }
  }

 private:
  using Router = std::pair<int, IpAddress>;

  void flip(const Hop& hop) {
    const Router router{hop.ifindex, *hop.gateway};
    if (changed_.erase(router) == 0) changed_.insert(router);
  }

  std::map<Router, size_t> users_;
  std::set<Router> changed_;
};

}  // namespace ipoib::kernel
