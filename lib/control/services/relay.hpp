#pragma once

#include "control/topology.hpp"
#include "protocol/services/dhcp_relay.hpp"

namespace ipoib {

// A DHCP relay on its clients' interface.
class Relay : Pinned {
 public:
  Relay(Context& context, Topology& topology, const config::DhcpRelay& settings);

  const config::DhcpRelay& settings() const { return settings_; }
  const Interface& interface() const { return interface_; }
  bool uses(const Interface& interface) const { return &interface == &interface_; }
  const services::DhcpRelay& agent() const { return agent_; }

  void on_request(const DhcpMessage& message);
  void on_reply(const DhcpMessage& message, const IpAddress& source, const Interface& arrived_on);

 private:
  void carry_out(const services::DhcpRelay::Outcome& outcome, Injection::Action action);

  const Instant& now_;
  Injector& injector_;
  Drops& drops_;
  config::DhcpRelay settings_;
  const Interface& interface_;
  services::DhcpRelay agent_;
};

}  // namespace ipoib
