#pragma once

#include "control/topology.hpp"
#include "protocol/services/neighbour_proxy.hpp"

namespace ipoib {

// Proxy ARP and ND on a pair of interfaces. Each host that is found gets a route of its own, so the
// workers forward to it as they do to any other.
class ProxyArp : Pinned {
 public:
  ProxyArp(Context& context, Topology& topology, const config::ProxyArp& settings);
  ~ProxyArp();

  const config::ProxyArp& settings() const { return settings_; }
  bool uses(const Interface& one) const { return &one == &infiniband_ || &one == &ethernet_; }
  Interface& on(LinkType side) const {
    return side == LinkType::ethernet ? ethernet_ : infiniband_;
  }
  Interface& partner_of(const Interface& one) const {
    return &one == &ethernet_ ? infiniband_ : ethernet_;
  }
  bool has_ipv6() const;
  const services::NeighbourProxy& proxy() const { return proxy_; }
  services::NeighbourProxy& proxy() { return proxy_; }

  void on_message(const Interface& interface, const NeighbourMessage& message);
  void on_unresolved(Interface& interface, const IpAddress& destination);
  void advance();

 private:
  void on_located(const IpAddress& ip, std::optional<LinkType> side);

  const Instant& now_;
  config::ProxyArp settings_;
  IpoibInterface& infiniband_;
  Interface& ethernet_;
  Vrf& vrf_;
  NextHopGroups& groups_;
  services::NeighbourProxy proxy_;
};

}  // namespace ipoib
