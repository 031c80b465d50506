#pragma once

#include <map>
#include <memory>
#include <vector>

#include "control/link/interface.hpp"

namespace ipoib {

struct RouteHop {
  Interface* interface = nullptr;
  std::optional<IpAddress> router;  // none where the destination is on the link
  uint32_t weight = 1;
};

// The sets of next hops that routes use. Routes with the same group share it, so that a dead router
// changes one index, however many routes there are.
class NextHopGroups : Pinned {
 public:
  class Group : Pinned {
   public:
    Group(NextHopGroups& owner, std::vector<RouteHop> hops);
    ~Group();

    FibEntry target() const { return target_; }
    const std::vector<RouteHop>& hops() const { return hops_; }
    // Gives the ECMP buckets of dead routers to the live ones, and moves no others.
    void rebalance() const;

   private:
    NextHopGroups& owner_;
    std::vector<RouteHop> hops_;
    std::vector<uint32_t> neighbours_;  // for each of routers_
    std::vector<RouteHop> routers_;
    FibEntry target_;
    friend NextHopGroups;
  };

  explicit NextHopGroups(Tables& tables) : tables_(tables) {}

  std::shared_ptr<const Group> get(const std::vector<RouteHop>& hops);
  void advance(Instant now);
  // After a router or a link has died or come back.
  void rebalance() const;

 private:
  using Key = std::vector<std::tuple<InterfaceId, std::optional<IpAddress>, uint32_t>>;
  static Key key_of(const std::vector<RouteHop>& hops);

  Tables& tables_;
  std::map<Key, std::weak_ptr<const Group>> groups_;
  std::map<uint32_t, const Group*> multipath_;  // by ECMP group index
  Instant retried_{};
};

}  // namespace ipoib
