#include "datapath/policy/headers.hpp"

#include <rte_hash_crc.h>

namespace ipoib::policy {
namespace {

// Ports, and TCP's data offset and flags, which no later fragment may overwrite: RFC 1858.
constexpr size_t decisive_bytes = 16;
// In IPv6, extension headers push those on. No real fragment is this short: its MTU is 1280.
constexpr size_t ipv6_reserved_bytes = 64;

struct Fragment {
  uint32_t number = 0;
  size_t offset = 0;
};

std::optional<Fragment> fragment_of(Bytes packet, const Transport& transport) noexcept {
  if (transport.fragment_header != 0) {
    const auto header = load<Ipv6FragmentHeader>(&packet[transport.fragment_header]);
    return Fragment{header.identification,
                    size_t(header.fragment & Ipv6FragmentHeader::offset_mask)};
  }
  if (!transport.is_fragment) return std::nullopt;
  const auto header = load<Ipv4Header>(packet.data());
  return Fragment{uint32_t{header.protocol} << 16 | header.identification,
                  size_t{8} * (header.fragment & Ipv4Header::offset_mask)};
}

// Whether a host could put together other headers than the first fragment shows.
bool may_overlap(const Fragment& fragment, const Transport& transport) noexcept {
  if (transport.fragment_header == 0) {
    return transport.is_later_fragment && transport.protocol == ip_protocol::tcp &&
           fragment.offset < decisive_bytes;
  }
  if (transport.is_later_fragment) return fragment.offset < ipv6_reserved_bytes;
  const size_t start = transport.fragment_header + sizeof(Ipv6FragmentHeader);
  return transport.offset - start + decisive_bytes > ipv6_reserved_bytes;
}

}  // namespace

uint32_t HeaderReader::read_any(const rte_mbuf* packet, Key& key) noexcept {
  const uint32_t end = read_bytes(first_segment(packet), packet->port, key);
  return end != 0 || packet->nb_segs == 1 ? end : read_bytes(gather(packet, 0), packet->port, key);
}

uint32_t HeaderReader::read_bytes(Bytes packet, uint16_t interface, Key& key) noexcept {
  const auto transport = find_transport(packet);
  if (!transport || transport->is_source_routed) return 0;
  key.protocol = transport->protocol;
  key.has_ports = 0;
  key.source_port = key.destination_port = 0;
  size_t end = transport->offset;
  if (!transport->is_later_fragment) {
    end = end_of_transport(packet, key.protocol, transport->offset);
    if (end == 0) return 0;
    if (has_ports(key.protocol)) take_ports(&packet[transport->offset], key);
  }

  const auto fragment = fragment_of(packet, *transport);
  if (!fragment) return end;
  if (may_overlap(*fragment, *transport)) return 0;
  const FirstFragment::Identity identity{source_of(packet), destination_of(packet),
                                         fragment->number, interface};
  auto& alike =
      first_fragments_[rte_hash_crc(&identity, sizeof identity, 0) % first_fragments_.size()];
  if (!transport->is_later_fragment) {
    std::shift_right(alike.begin(), alike.end(), 1);
    alike[0] = {identity, key.protocol, load<std::array<uint8_t, 4>>(&key.source_port)};
    return end;
  }
  const auto* first = std::ranges::find(alike, identity, &FirstFragment::identity);
  if (first != alike.end()) {
    key.protocol = first->protocol;
    if (has_ports(key.protocol)) take_ports(first->ports.data(), key);
  }
  return end;
}

Bytes HeaderReader::gather(const rte_mbuf* packet, uint32_t offset) noexcept {
  const uint32_t length = packet->pkt_len - offset;
  if (length == 0) return Bytes(gathered_).first(0);
  return {static_cast<const uint8_t*>(rte_pktmbuf_read(packet, offset, length, gathered_.data())),
          length};
}

}  // namespace ipoib::policy
