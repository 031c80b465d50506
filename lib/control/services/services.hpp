#pragma once

#include <list>

#include "control/services/multicast_proxy.hpp"
#include "control/services/proxy_arp.hpp"
#include "control/services/relay.hpp"
#include "control/topology.hpp"

namespace ipoib {

// The configured proxies and relays. Each is destroyed before any of its interfaces.
class Services : Pinned, private Topology::Observer {
 public:
  Services(Context& context, Topology& topology);
  ~Services() override;

  // Its interfaces must run. Changes only what differs.
  void apply(const config::Config& config);
  void advance();

  // Returns whether it left some punted packets for the next step.
  bool read_punts(PuntRings& rings);
  // Call these after the interface has handled the same event.
  void on_neighbour_message(const Interface& interface, const NeighbourMessage& message);
  void on_unresolved(Interface& interface, const IpAddress& destination);

  services::SavedServices save(const Interface& interface) const;
  // Before the first advance(). What the interface no longer has a service for is ignored.
  void inherit(const Interface& interface, services::SavedServices saved);

  const std::list<ProxyArp>& proxy_arps() const { return proxy_arps_; }
  const std::list<Relay>& relays() const { return relays_; }
  const std::list<MulticastProxy>& multicast_proxies() const { return multicast_proxies_; }

 private:
  struct Roles {
    ProxyArp* proxy_arp = nullptr;
    Relay* relay = nullptr;
    MulticastProxy* multicast_proxy = nullptr;
  };

  void before_removing(const Interface& interface) override;
  void remove_if(const auto& is_unwanted);
  void assign_roles();
  void on_dhcp(const Interface& interface, Bytes packet);

  Context& context_;
  Topology& topology_;
  std::list<ProxyArp> proxy_arps_;
  std::list<Relay> relays_;
  std::list<MulticastProxy> multicast_proxies_;
  std::array<Roles, max_interfaces> roles_{};
};

}  // namespace ipoib
