#pragma once

#include <compare>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "linux/listener.hpp"

namespace ipoib::kernel {

// An InfiniBand interface of the engine.
struct EngineLink {
  int ifindex = 0;  // of its host interface, or 0
  Guid port{};      // that its link-local address is from
  Pkey pkey;

  bool operator==(const EngineLink&) const = default;
};

// A subnet in which a host interface and a kernel IPoIB interface both have an address.
struct SharedSubnet {
  IpPrefix subnet;
  int host = 0;  // ifindexes
  int kernel = 0;
  IpAddress host_address;
  IpAddress kernel_address;

  auto operator<=>(const SharedSubnet&) const = default;
};

// Which subnets the kernel's own IPoIB interfaces, which rdma_cm needs, have in common with the
// engine's. It does no I/O: mend_kernel_ipoib() and mend_subnet_rules() make the changes.
class KernelIpoib {
 public:
  struct News {
    bool needs_repair = false;
    bool hops_changed = false;  // engine_hop() may answer differently
  };

  void set_engine_links(const std::vector<EngineLink>& links);
  void on_link(const Link& link);
  void on_address(int ifindex, const IpPrefix& address, bool added);
  // Since the last call.
  News take_news();

  // Of the kernel's IPoIB interfaces.
  std::vector<int> ifindexes() const;
  bool owns(const IpAddress& address) const;
  std::set<SharedSubnet> shared_subnets() const;
  // The hop by which the engine follows a route of the kernel's. One by a kernel IPoIB interface
  // into the subnet of a host interface goes by that instead. Others stay as they are.
  Hop engine_hop(const IpPrefix& prefix, Hop hop) const;

 private:
  struct Netdev {
    Link link;
    std::set<IpPrefix> addresses;
  };
  using HostSubnets = std::vector<std::pair<int, IpPrefix>>;

  bool is_relevant(int ifindex) const;
  HostSubnets host_subnets_beside(const Link& kernel) const;
  std::map<int, HostSubnets> all_host_subnets() const;

  std::vector<EngineLink> engine_links_;
  std::map<int, Netdev> netdevs_;            // these two are by ifindex
  std::map<int, HostSubnets> host_subnets_;  // of each kernel interface, at the last take_news()
  bool is_stale_ = false;
};

}  // namespace ipoib::kernel
