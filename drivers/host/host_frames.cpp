#include "host/host_frames.hpp"

#include "device/buffers.hpp"
#include "protocol/wire/cookie.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {

// Whether an IP frame is the TAP's own, for which the engine finds the neighbour.
bool HostFramer::is_own(Bytes frame, uint32_t kind) const noexcept {
  const auto header = load<EthernetHeader>(frame.data());
  // A DHCP client's, whose answer will be for an address that we do not have.
  if (header.destination == MacAddress::broadcast() && kind == kind_ipv4 &&
      read_at<uint32_t>(frame, sizeof header + offsetof(Ipv4Header, source)) == 0U) {
    return false;
  }
  // Without ARP, Linux addresses a frame to its own MAC, which may be too new for us to know.
  return header.source == mac() || header.source == header.destination ||
         Cookie::read(header.source).has_value();
}

unsigned HostFramer::strip(Burst frames, Drops& drops) const noexcept {
  unsigned kept = 0;
  for (rte_mbuf* frame : frames) {
    if (frame->data_len < sizeof(EthernetHeader)) {
      drops.drop(frame, Drop::truncated_frame, interface_);
      continue;
    }
    const uint8_t* const header = data_of(frame);
    const uint16_t type = load<Be16>(header + offsetof(EthernetHeader, ether_type));
    const uint32_t kind = kind_of(EtherType{type});
    const bool is_ip = kind == kind_ipv4 || kind == kind_ipv6;
    frame->port = interface_;
    if (is_ethernet_ && !(is_ip && is_own(first_segment(frame), kind))) {
      frame->packet_type = kind_frame;
      frames[kept++] = frame;
      continue;
    }
    if (!is_ip) {
      drops.drop(frame, Drop::unknown_ether_type);
      continue;
    }
    rte_pktmbuf_adj(frame, sizeof(EthernetHeader));
    frame->packet_type =
        kind_framed | (load<MacAddress>(header).is_multicast() ? kind | kind_link_multicast : kind);
    frames[kept++] = frame;
  }
  return kept;
}

void HostFramer::write_header(uint8_t* header, const rte_mbuf* packet) const noexcept {
  const uint32_t kind = packet->packet_type;
  const Bytes bytes = first_segment(packet);
  // A group MAC keeps the kernel from answering a link broadcast with ICMP errors.
  if ((kind & kind_link_multicast) != 0 && family_of(bytes)) {
    store(header, MacAddress::of_group(destination_of(bytes)));
  } else {
    store(header, mac());
  }
  store(header + offsetof(EthernetHeader, source),
        has_flag(packet, kind_framed) ? load<MacAddress>(source_mac_of(packet)) : engine_mac);
  store(header + offsetof(EthernetHeader, ether_type), Be16(uint16_t(ether_type_of(kind))));
}

}  // namespace ipoib
