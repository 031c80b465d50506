#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "control/host/carriers.hpp"
#include "control/host/host_answers.hpp"
#include "control/host/host_interface.hpp"
#include "control/host/host_neighbours.hpp"
#include "control/host/link_settings.hpp"
#include "control/routing/linux_routing.hpp"
#include "control/xdp/shared_interface.hpp"
#include "linux/kernel_ipoib.hpp"
#include "linux/mirror.hpp"

namespace ipoib {

// Mirrors the kernel's addresses and FIB into the engine, and notes what faults take from the host
// interfaces. The file's addresses and routes reach the engine this way too.
class HostStack : Pinned, private kernel::Listener {
 public:
  // The main table has no device.
  struct Table {
    uint32_t id = kernel::main_table;
    int ifindex = 0;
  };

  HostStack(EventLoop& loop, const Instant& now, Tables& tables, NextHopGroups& next_hop_groups,
            Drops& drops, bool takes_over);

  void attach(HostInterface& host);
  void detach(const HostInterface& host);
  void attach(SharedInterface& shared);
  void detach(SharedInterface& shared);
  void follow(Vrf& vrf, Table table);
  // Its routes from the kernel are then the caller's to remove.
  void unfollow(const Vrf& vrf) { routing_.unfollow(vrf); }
  std::optional<uint32_t> table_of(const Vrf& vrf) const {
    return routing_.tables().table_of(vrf.name());
  }
  const LinuxRouting& routing() const { return routing_; }
  // Called when Linux may route differently: with the prefix for a route of any table, and with
  // nothing for a change of rules, addresses, links or sysctls.
  std::function<void(const std::optional<IpPrefix>&)> on_routing_change;

  // has_caught_up() is then false until the engine has all that the kernel has now.
  void catch_up();
  bool has_caught_up() const { return mirror_->has_caught_up() && routing_.has_caught_up(); }
  // Since the first time that it caught up. Until then the engine would misroute.
  bool is_settled() const { return is_settled_; }
  // Nothing if nothing needs a repair.
  std::optional<kernel::Scope> take_damage() { return std::exchange(damage_, {}); }

  void set_engine_links(const std::vector<kernel::EngineLink>& links) {
    kernel_ipoib_.set_engine_links(links);
  }
  void memberships_may_have_changed() { mirror_->memberships_may_have_changed(); }
  void advance(bool draining);
  // Just before it is destroyed. Freeing a large table takes long, and any thread may do that.
  std::unique_ptr<kernel::Mirror> take_mirror() { return std::move(mirror_); }

 private:
  struct Shared {
    SharedInterface* interface;
    std::optional<kernel::Link> reported{};
  };

  void on_link(const kernel::Link& link) override;
  void on_address(int ifindex, const IpPrefix& address, bool added) override;
  void on_route(uint32_t table, const IpPrefix& prefix,
                const std::optional<kernel::Route>& route) override;
  void on_membership(int ifindex, const IpAddress& group, bool joined) override;
  void on_router(int ifindex, const IpAddress& gateway, bool used) override;
  void on_rules(const std::vector<kernel::ListedRule>& rules) override { routing_.on_rules(rules); }
  void on_sysctls(int ifindex) override { routing_.links().read_again(ifindex); }

  kernel::Scope& damage() { return damage_ ? *damage_ : damage_.emplace(); }
  HostInterface* find(int ifindex) const;
  Interface* interface_of(int ifindex) const;
  Route translate(const IpPrefix& prefix, const kernel::Route& route);

  const Instant& now_;
  const Rcu& rcu_;
  NextHopGroups& groups_;
  LinuxRouting routing_;
  kernel::KernelIpoib kernel_ipoib_;
  std::unique_ptr<kernel::Mirror> mirror_;
  EventLoop::Watch watch_;
  Carriers carriers_;
  HostNeighbours neighbours_;
  HostAnswers answers_;
  HostInterfaces hosts_;
  std::map<int, Shared> shared_;  // by ifindex
  LinkSettings link_settings_;
  std::optional<kernel::Scope> damage_;
  uint64_t routing_changes_ = 0;
  bool is_settled_ = false;
  bool is_paused_ = false;
};

}  // namespace ipoib
