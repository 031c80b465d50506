#include "control/services/relay.hpp"

namespace ipoib {

using Agent = services::DhcpRelay;

Relay::Relay(Context& context, Topology& topology, const config::DhcpRelay& settings)
    : now_(context.now()),
      injector_(context.injector()),
      drops_(context.drops()),
      settings_(settings),
      interface_(*topology.find(settings.interface)->interface),
      agent_(interface_.link_type(), settings.servers) {}

void Relay::on_request(const DhcpMessage& message) {
  const auto own = interface_.preferred_address(Family::ipv4);
  if (!own) return drops_.count_on(interface_.id(), Drop::dhcp_no_address);
  carry_out(agent_.on_request(message, *own, now_), Injection::Action::route);
}

void Relay::on_reply(const DhcpMessage& message, const IpAddress& source,
                     const Interface& arrived_on) {
  if (arrived_on.is_isolated_from(interface_))
    return drops_.count_on(arrived_on.id(), Drop::partition_isolation);
  carry_out(agent_.on_reply(message, source, now_), Injection::Action::send_on_link);
}

void Relay::carry_out(const Agent::Outcome& outcome, Injection::Action action) {
  if (const auto* refusal = std::get_if<Agent::Refusal>(&outcome)) {
    constexpr std::array reasons{Drop::dhcp_loop, Drop::dhcp_stray_reply, Drop::dhcp_rate_limit};
    return drops_.count_on(interface_.id(), reasons.at(size_t(*refusal)));
  }
  for (const auto& [packet, mac] : std::get<std::vector<Agent::Datagram>>(outcome)) {
    if (mac) {
      injector_.send(0, interface_.id(), EtherType::ipv4, packet,
                     NextHop::ethernet(*mac, interface_.mtu()));
    } else {
      injector_.originate(interface_.id(), packet, action);
    }
  }
}

}  // namespace ipoib
