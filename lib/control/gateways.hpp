#pragma once

#include <map>
#include <memory>
#include <vector>

#include "control/interface.hpp"

namespace ipoib {

struct RouteHop {
  Interface* interface = nullptr;
  std::optional<IpAddress> router;  // none where the destination is on the link
  uint32_t weight = 1;
};

// The sets of next hops that routes use. Routes with the same set share it, so that a dead router
// changes one group, however many routes there are.
class Gateways : Pinned {
 public:
  class Set : Pinned {
   public:
    Set(Gateways& owner, std::vector<RouteHop> hops);
    ~Set();

    Target target() const { return target_; }
    const std::vector<RouteHop>& hops() const { return hops_; }
    // Deals the buckets among the routers that are alive.
    void deal() const;

   private:
    Gateways& owner_;
    std::vector<RouteHop> hops_;
    std::vector<uint32_t> neighbours_;  // for each of routers_
    std::vector<RouteHop> routers_;
    Target target_;
    friend Gateways;
  };

  explicit Gateways(Core& core) : core_(core) {}

  std::shared_ptr<const Set> get(const std::vector<RouteHop>& hops);
  void advance();

 private:
  using Key = std::vector<std::tuple<InterfaceId, std::optional<IpAddress>, uint32_t>>;
  static Key key_of(const std::vector<RouteHop>& hops);

  Core& core_;
  std::map<Key, std::weak_ptr<const Set>> sets_;
  std::map<uint32_t, const Set*> multipath_;  // by group index
  Instant retried_{};
};

}  // namespace ipoib
