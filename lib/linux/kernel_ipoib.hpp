#pragma once

#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "linux/links.hpp"
#include "linux/listener.hpp"
#include "linux/subnet_rules.hpp"

namespace ipoib::kernel {

// Lets the kernel's own IPoIB interfaces, which rdma_cm needs, work beside the engine's. While the
// engine has an InfiniBand interface:
//
// - They use only their own addresses in ARP. By default Linux answers for every address of the
//   host on every interface, so nodes would send the gateway's traffic to the kernel.
// - One on the engine's port and partition gives up the IPv6 link-local address, which both form
//   from the GUID, and gets another. Without one it could not solicit neighbours for rdma_cm.
// - Subnets that both are in get SubnetRules.
//
// It undoes all of this on destruction. What the kernel refuses is logged.
class KernelIpoib : Pinned {
 public:
  struct EngineLink {
    int ifindex = 0;  // of its host interface, or 0
    Guid port{};      // that its link-local address is from
    Pkey pkey;

    bool operator==(const EngineLink&) const = default;
  };

  explicit KernelIpoib(Links& links) : links_(links), rules_(links) {}
  ~KernelIpoib();

  // Call it before the host gets their addresses: ARP and link-local addresses change at once.
  void set_engine_links(const std::vector<EngineLink>& links);
  // These two only take note.
  void on_link(const Link& link);
  void on_address(int ifindex, const IpPrefix& address, bool added);
  // The next advance() puts back what was changed by hand.
  void recheck() { is_stale_ = true; }
  // Makes the changes that are due. Returns whether engine_hop() may now answer differently.
  bool advance();

  // The hop by which the engine follows a route of the kernel's. One by a kernel IPoIB interface
  // into the subnet of a host interface goes by that instead. Others stay as they are.
  Hop engine_hop(const IpPrefix& prefix, Hop hop) const;

 private:
  struct Netdev {
    Link link;
    std::set<IpPrefix> addresses;
  };
  // What was changed on a kernel interface.
  struct Changes {
    std::map<uint16_t, uint32_t> settings;  // their values before
    std::optional<Guid> link_local_of;
  };
  using HostSubnets = std::vector<std::pair<int, IpPrefix>>;

  bool is_relevant(int ifindex) const;
  HostSubnets host_subnets_beside(const Link& kernel) const;
  std::set<SharedSubnet> shared_subnets() const;
  void adjust(const Link& link);
  void restore(int ifindex, const Changes& changes);
  void restore_link_local(int ifindex, Guid port);

  Links& links_;
  SubnetRules rules_;
  std::vector<EngineLink> engine_links_;
  std::map<int, Netdev> netdevs_;  // these three are by ifindex
  std::map<int, Changes> changes_;
  std::map<int, HostSubnets> host_subnets_;  // at the last advance(), of each kernel interface
  bool is_stale_ = false;
};

}  // namespace ipoib::kernel
