#include "offload/frame_layout.hpp"

#include <netinet/in.h>

#include <algorithm>

#include "protocol/wire/checksum.hpp"
#include "protocol/wire/ip.hpp"
#include "protocol/wire/vlan.hpp"

namespace ipoib {
namespace {

std::optional<IpLayer> layer_at(Bytes front, size_t length, size_t start) noexcept {
  const Bytes packet = front.subspan(std::min(start, front.size()));
  if (!family_of(packet) || length_of(packet) != length - start) return std::nullopt;
  const auto transport = find_transport(packet);
  if (!transport || transport->is_fragment) return std::nullopt;
  return IpLayer{start, start + transport->offset, transport->protocol};
}

}  // namespace

std::optional<IpLayer> find_outer_layer(Bytes front, size_t length) noexcept {
  const auto payload = FramePayload::find(front);
  return payload ? layer_at(front, length, payload->offset) : std::nullopt;
}

std::optional<IpLayer> find_inner_layer(Bytes front, size_t length, const IpLayer& outer) noexcept {
  if (outer.protocol == IPPROTO_IPIP || outer.protocol == IPPROTO_IPV6) {
    return layer_at(front, length, outer.transport);
  }
  if (outer.protocol != ip_protocol::udp && outer.protocol != ip_protocol::gre) return std::nullopt;
  // VXLAN, Geneve and the others may use any port, so their headers cannot be parsed. The inner
  // packet is known by its length field, its protocol and, if it is IPv4, its header checksum.
  const size_t first = outer.transport + (outer.protocol == ip_protocol::udp ? 8 : 4);
  const size_t end = std::min(front.size(), longest_offloaded_headers);
  for (size_t start = first; start < end; start += 2) {
    const auto inner = layer_at(front, length, start);
    if (!inner || !has_ports(inner->protocol)) continue;
    const Bytes header = front.first(inner->transport).subspan(start);
    if (header[0] >> 4 == 6 || Checksum().add(header).is_valid()) return inner;
  }
  return std::nullopt;
}

}  // namespace ipoib
