#pragma once

#include "packets.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {

inline constexpr MacAddress shared_mac{{0x02, 0, 0, 0, 0, 0x11}};

// A frame for `shared_mac`, whose packet has little right but its version and its destination.
inline ByteVector frame_for(std::string_view destination, size_t packet_size = 64) {
  const IpAddress to = IpAddress::parse(destination).value();
  ByteVector frame(sizeof(EthernetHeader) + packet_size);
  const EtherType type = to.is_v4() ? EtherType::ipv4 : EtherType::ipv6;
  store(frame.data(), EthernetHeader{shared_mac, {{0x02}}, uint16_t(type)});
  uint8_t* packet = &frame[sizeof(EthernetHeader)];
  packet[0] = to.is_v4() ? 0x45 : 0x60;
  std::ranges::copy(to.wire_bytes(), packet + ip_header_size(to.family()) - to.wire_bytes().size());
  return frame;
}

}  // namespace ipoib
