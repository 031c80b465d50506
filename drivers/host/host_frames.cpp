#include "host/host_frames.hpp"

#include "device/buffers.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {

unsigned strip_host_frames(Burst frames, InterfaceId interface, Drops& drops) noexcept {
  unsigned kept = 0;
  for (rte_mbuf* frame : frames) {
    if (frame->data_len < sizeof(EthernetHeader)) {
      drops.drop(frame, Drop::truncated_frame, interface);
      continue;
    }
    const uint8_t* const header = data_of(frame);
    const uint16_t type = load<Be16>(header + offsetof(EthernetHeader, ether_type));
    const uint32_t kind = kind_of(EtherType{type});
    if (kind != kind_ipv4 && kind != kind_ipv6) {
      drops.drop(frame, Drop::unknown_ether_type, interface);
      continue;
    }
    rte_pktmbuf_adj(frame, sizeof(EthernetHeader));
    frame->port = interface;
    frame->packet_type =
        kind_framed | (load<MacAddress>(header).is_multicast() ? kind | kind_link_multicast : kind);
    frames[kept++] = frame;
  }
  return kept;
}

void write_host_header(uint8_t* header, const rte_mbuf* packet, const MacAddress& own) noexcept {
  const uint32_t kind = packet->packet_type;
  const Bytes bytes = first_segment(packet);
  // A group MAC keeps the kernel from answering a link broadcast with ICMP errors.
  if ((kind & kind_link_multicast) != 0 && family_of(bytes)) {
    store(header, MacAddress::of_group(destination_of(bytes)));
  } else {
    store(header, own);
  }
  store(header + offsetof(EthernetHeader, source),
        has_flag(packet, kind_framed) ? load<MacAddress>(source_mac_of(packet)) : engine_mac);
  store(header + offsetof(EthernetHeader, ether_type), Be16(uint16_t(ether_type_of(kind))));
}

}  // namespace ipoib
