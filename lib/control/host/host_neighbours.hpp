#pragma once

#include <map>
#include <optional>
#include <set>

#include "base/background.hpp"
#include "base/rare_log.hpp"
#include "control/routing/next_hop_groups.hpp"
#include "linux/route.hpp"
#include "linux/tap_neighbours.hpp"

namespace ipoib {

// Joins the engine's neighbours to the host interfaces' in Linux. Each router gets an entry there,
// whose MAC tells the workers which next hop Linux chose; other neighbours get one so that
// `ip neighbour` lists them; and an administrator's entries go the other way.
class HostNeighbours : Pinned {
 public:
  // For each interface. The FIB stands in for further routers, and further neighbours are not
  // listed.
  static constexpr size_t most_routers = 4096;
  static constexpr size_t most_listed = 16384;
  // For all together.
  static constexpr size_t most_on_link_routes = 4096;

  HostNeighbours(EventLoop& loop, const Instant& now, const NextHopGroups& groups);

  // The mirror must then report its routers and routes. The interface must outlive detach().
  void attach(int ifindex, Interface& interface);
  void detach(int ifindex);
  void on_router(int ifindex, const IpAddress& address, bool is_used);
  void on_route(uint32_t table, const IpPrefix& prefix, const std::optional<kernel::Route>& route);
  // `has_every_router` once the mirror has caught up with the last attach().
  void advance(bool has_every_router);

 private:
  struct Router {
    std::optional<MacAddress> mac;  // beside the made-up one
    bool is_dead_ecmp_hop = false;

    bool operator==(const Router&) const = default;
  };
  struct Link {
    Interface* interface;
    std::optional<MacAddress> own_mac{};
    std::map<IpAddress, Router> routers{};
    std::map<IpAddress, Instant> former_routers{};  // while packets for them may be in the TAP
    std::set<IpAddress> listed{};
    std::map<IpAddress, MacAddress> permanent{};
    std::set<IpAddress> changed_routers{};
    std::set<IpAddress> changed{};
    std::optional<IpAddress> unseen_from = IpAddress{};  // of the neighbours that it had before
    bool is_started = false;
    bool are_macs_stale = false;
  };

  static void note_change(Link& link, const IpAddress& address);
  static void note_earlier_neighbours(Link& link);
  void order_changes(int ifindex, Link& link);
  void order(int ifindex, Link& link, const IpAddress& address);
  void publish_macs(int ifindex, Link& link) const;
  void watch_kernel();
  void start_run();
  void take_news();
  void apply(Link& link, const kernel::TapNeighbours::Change& change);

  EventLoop& loop_;
  const Instant& now_;
  const NextHopGroups& groups_;
  std::map<int, Link> links_;  // by ifindex
  std::multimap<kernel::RouteKey, int> on_link_routes_;
  kernel::TapNeighbours::Orders orders_;
  Instant next_run_;
  bool is_urgent_ = false;
  bool has_kernel_work_ = false;
  RareLog log_;
  // These two are the thread's while it runs.
  kernel::TapNeighbours kernel_;
  kernel::TapNeighbours::News news_;
  std::optional<EventLoop::Watch> watch_;
  Background background_;
};

}  // namespace ipoib
