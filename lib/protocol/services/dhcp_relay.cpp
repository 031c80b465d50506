#include "protocol/services/dhcp_relay.hpp"

#include <algorithm>

#include "protocol/wire/link_codec.hpp"

namespace ipoib::services {

DhcpRelay::Outcome DhcpRelay::on_request(DhcpMessage message, const IpAddress& own, Instant now) {
  DhcpHeader& header = message.header;
  if (header.hops > most_hops || header.relay_address == own.to_v4()) return Refusal::looped;
  if (!request_pace_.take(now)) return Refusal::too_fast;
  ++requests_;
  ++header.hops;
  if (header.relay_address == 0) header.relay_address = own.to_v4();
  std::vector<Datagram> copies;
  copies.reserve(servers_.size());
  for (const IpAddress& server : servers_) {
    copies.push_back({message.write(own, server, dhcp_server_port, uint16_t(requests_))});
  }
  return copies;
}

DhcpRelay::Outcome DhcpRelay::on_reply(const DhcpMessage& message, const IpAddress& source,
                                       Instant now) {
  if (std::ranges::count(servers_, source) == 0) return Refusal::unknown_server;
  if (!reply_pace_.take(now)) return Refusal::too_fast;
  ++replies_;
  const DhcpHeader& header = message.header;
  const auto to = [&](const IpAddress& client, std::optional<MacAddress> mac = {}) {
    const IpAddress own = IpAddress::v4(header.relay_address);
    return std::vector{
        Datagram{message.write(own, client, dhcp_client_port, uint16_t(replies_)), mac}};
  };
  if ((header.flags & DhcpHeader::broadcast) != 0) return to(IpAddress::limited_broadcast());
  if (const IpAddress held = IpAddress::v4(header.client_address); held.is_unicast()) {
    return to(held);
  }
  const IpAddress offered = IpAddress::v4(header.offered_address);
  const auto mac = load<MacAddress>(header.hardware_address.data());
  const bool has_mac = link_ == LinkType::ethernet &&
                       header.hardware_type == DhcpHeader::ethernet &&
                       header.hardware_length == sizeof mac && is_unicast(mac);
  return has_mac && offered.is_unicast() ? to(offered, mac) : to(IpAddress::limited_broadcast());
}

}  // namespace ipoib::services
