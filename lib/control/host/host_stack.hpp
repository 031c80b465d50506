#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "control/host/host_interface.hpp"
#include "control/routing/vrf.hpp"
#include "control/xdp/shared_link.hpp"
#include "linux/kernel_ipoib.hpp"
#include "linux/links.hpp"
#include "linux/mirror.hpp"

namespace ipoib {

// Mirrors the kernel's addresses and FIB into the engine. The file's routes are installed in the
// kernel, and reach the engine by netlink like any others.
class HostStack : Pinned, private kernel::Listener {
 public:
  struct FileRoute {
    const Vrf* vrf;
    IpPrefix prefix;
    kernel::Route route;
  };

  HostStack(EventLoop& loop, const Instant& now, NextHopGroups& next_hop_groups, Vrf& default_vrf);

  kernel::Links& links() { return links_; }
  kernel::KernelIpoib& kernel_ipoib() { return kernel_ipoib_; }
  void attach(HostInterface& host, Interface& interface, Vrf& vrf);
  void detach(const HostInterface& host);
  void attach(SharedLink& shared);
  void detach(const SharedLink& shared);
  void forget(const Vrf& vrf);
  // Installs the difference.
  void set_routes(const std::vector<FileRoute>& routes);
  void memberships_may_have_changed() { mirror_.memberships_may_have_changed(); }
  void advance(bool draining);

 private:
  struct MirroredVrf {
    Vrf* vrf;
    kernel::Vrf device;
  };
  using RouteId = std::pair<kernel::RouteKey, uint32_t>;

  void on_link(const kernel::Link& link) override;
  void on_address(int ifindex, const IpPrefix& address, bool added) override;
  void on_route(uint32_t table, const IpPrefix& prefix,
                const std::optional<kernel::Route>& route) override;
  void on_membership(int ifindex, const IpAddress& group, bool joined) override;

  const kernel::Vrf& device_of(Vrf& vrf);
  uint32_t table_of(const Vrf& vrf) const;
  HostInterface* find(int ifindex) const;
  Interface* interface_of(int ifindex) const;
  Route translate(const IpPrefix& prefix, const kernel::Route& route, RouteSource source);
  void reinstall_routes(int ifindex);

  const Instant& now_;
  NextHopGroups& groups_;
  kernel::Links links_;
  kernel::KernelIpoib kernel_ipoib_{links_};
  kernel::Mirror mirror_;
  EventLoop::Watch watch_;
  std::map<int, HostInterface*> hosts_;     // by ifindex
  std::map<int, SharedLink*> shared_;       // by ifindex
  std::map<uint32_t, MirroredVrf> tables_;  // by the kernel's table
  std::map<RouteId, kernel::Route> installed_;
};

}  // namespace ipoib
