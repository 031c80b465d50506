#pragma once

#include <list>

#include "control/services/multicast_proxy.hpp"
#include "control/services/relay.hpp"
#include "control/services/shared_subnet.hpp"
#include "control/topology.hpp"

namespace ipoib {

// The proxies and relays that a configuration asks for. Each goes before any of its interfaces.
class Services : Pinned, private Topology::Observer {
 public:
  Services(Core& core, Topology& topology);
  ~Services() override;

  // After the topology has had it. Changes only what differs.
  void apply(const config::Config& config);
  void advance();

  // Returns whether it left some for the next step.
  bool read_mail(Mailbox& mailbox);
  // After the interface has had them.
  void on_neighbour_message(const Interface& interface, const NeighbourMessage& message);
  void on_unresolved(const Interface& interface, const IpAddress& destination);

  const std::list<SharedSubnet>& shared_subnets() const { return shared_subnets_; }
  const std::list<Relay>& relays() const { return relays_; }
  const std::list<MulticastProxy>& multicast_proxies() const { return multicast_proxies_; }

 private:
  struct Roles {
    SharedSubnet* shared_subnet = nullptr;
    Relay* relay = nullptr;
    MulticastProxy* multicast_proxy = nullptr;
  };

  void before_removing(const Interface& interface) override;
  void remove_if(const auto& is_unwanted);
  void assign_roles();
  void on_dhcp(const Interface& interface, Bytes packet);

  Core& core_;
  Topology& topology_;
  std::list<SharedSubnet> shared_subnets_;
  std::list<Relay> relays_;
  std::list<MulticastProxy> multicast_proxies_;
  std::array<Roles, max_interfaces> roles_{};
};

}  // namespace ipoib
