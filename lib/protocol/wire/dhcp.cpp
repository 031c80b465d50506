#include "protocol/wire/dhcp.hpp"

#include "protocol/wire/checksum.hpp"

namespace ipoib {
namespace {

Checksum udp_sum(Bytes packet, Bytes datagram) {
  const Bytes addresses = packet.subspan(offsetof(Ipv4Header, source), 2 * sizeof(Be32));
  const std::array<Be16, 2> rest{ip_protocol::udp, uint16_t(datagram.size())};
  return Checksum().add(addresses).add(bytes_of(rest)).add(datagram);
}

}  // namespace

Bytes dhcp_message_to(uint16_t port, Bytes packet) noexcept {
  if (family_of(packet) != Family::ipv4) return {};
  const auto transport = find_transport(packet);
  if (!transport || transport->protocol != ip_protocol::udp || transport->is_fragment) return {};
  const auto udp = read_at<UdpHeader>(packet, transport->offset);
  if (!udp || udp->destination_port != port) return {};
  return packet.subspan(transport->offset + sizeof(UdpHeader));
}

uint8_t dhcp_operation_of(Bytes packet) noexcept {
  return read_at<uint8_t>(dhcp_message_to(dhcp_server_port, packet)).value_or(0);
}

std::optional<DhcpMessage> DhcpMessage::parse(Bytes packet) noexcept {
  if (dhcp_operation_of(packet) == 0) return std::nullopt;
  const Bytes rest = packet.subspan(load<Ipv4Header>(packet.data()).size());
  const auto udp = load<UdpHeader>(rest.data());
  if (udp.length > rest.size()) return std::nullopt;
  const Bytes datagram = rest.first(udp.length);
  const auto header = read_at<DhcpHeader>(datagram, sizeof udp);
  if (!header || header->hardware_length > header->hardware_address.size()) return std::nullopt;
  if (udp.checksum != 0 && !udp_sum(packet, datagram).is_valid()) return std::nullopt;
  return DhcpMessage{*header, datagram.subspan(sizeof udp + sizeof(DhcpHeader))};
}

std::vector<uint8_t> DhcpMessage::write(const IpAddress& source, const IpAddress& destination,
                                        uint16_t port, uint16_t identification) const {
  const auto length = uint16_t(sizeof(UdpHeader) + sizeof header + options.size());
  std::vector<uint8_t> packet(sizeof(Ipv4Header) + length);
  write_ip_header(packet, {.source = source,
                           .destination = destination,
                           .protocol = ip_protocol::udp,
                           .payload_length = length,
                           .identification = identification});
  const MutableBytes datagram = MutableBytes(packet).last(length);
  store(datagram.data(), UdpHeader{dhcp_server_port, port, length, 0});
  store(&datagram[sizeof(UdpHeader)], header);
  std::ranges::copy(options, datagram.last(options.size()).begin());
  const Be16 sum = udp_sum(packet, datagram).finish();
  store(&datagram[offsetof(UdpHeader, checksum)], sum == 0 ? Be16(0xffff) : sum);
  return packet;
}

}  // namespace ipoib
