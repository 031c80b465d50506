#include "port/host/host_frames.hpp"

#include "port/buffers.hpp"
#include "wire/ip.hpp"

namespace ipoib {

unsigned strip_host_frames(Burst frames, InterfaceId interface, Drops& drops) noexcept {
  unsigned kept = 0;
  for (rte_mbuf* frame : frames) {
    const auto header = read_at<EthernetHeader>(first_segment(frame));
    const uint32_t kind = header ? kind_of(EtherType{uint16_t{header->ether_type}}) : 0;
    if (!header || (kind != kind_ipv4 && kind != kind_ipv6)) {
      drops.drop(frame, header ? Drop::unknown_ether_type : Drop::truncated_frame);
      continue;
    }
    rte_pktmbuf_adj(frame, sizeof(EthernetHeader));
    frame->port = interface;
    frame->packet_type = header->destination.is_multicast() ? kind | kind_link_multicast : kind;
    frames[kept++] = frame;
  }
  return kept;
}

MacAddress host_destination(const rte_mbuf* packet, const MacAddress& own) noexcept {
  const Bytes bytes = first_segment(packet);
  if ((packet->packet_type & kind_link_multicast) == 0 || !family_of(bytes)) return own;
  return MacAddress::of_group(destination_of(bytes));
}

}  // namespace ipoib
