#include "offload/partial_checksum.hpp"

#include <array>
#include <optional>

#include "device/buffers.hpp"
#include "offload/frame_layout.hpp"
#include "offload/sctp.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

// It sums the addresses in place: they end either IP header.
Checksum pseudo_header_of(Bytes frame, const IpLayer& layer) noexcept {
  const bool is_ipv4 = frame[layer.ip] >> 4 == 4;
  const Bytes header = frame.subspan(layer.ip, is_ipv4 ? sizeof(Ipv4Header) : sizeof(Ipv6Header));
  const std::array<Be32, 2> rest{uint32_t(frame.size() - layer.transport), layer.protocol};
  return Checksum().add(header.last(is_ipv4 ? 8 : 32)).add(bytes_of(rest));
}

std::optional<VnetHeader> request_if_partial(Bytes frame, const IpLayer& layer) noexcept {
  VnetHeader request{.flags = VnetHeader::needs_checksum,
                     .checksum_start = uint16_t(layer.transport)};
  if (layer.protocol == ip_protocol::sctp) {
    request.checksum_offset = offsetof(SctpHeader, checksum);
    if (read_at<uint32_t>(frame, layer.transport + request.checksum_offset) == 0U) return request;
  } else if (has_ports(layer.protocol)) {
    request.checksum_offset = layer.protocol == ip_protocol::tcp ? offsetof(TcpHeader, checksum)
                                                                 : offsetof(UdpHeader, checksum);
    const auto field = read_at<Be16>(frame, layer.transport + request.checksum_offset);
    if (field && uint16_t{*field} == pseudo_header_of(frame, layer).folded()) return request;
  }
  return std::nullopt;
}

// Linux computes a tunnel's checksum as if the inner one were finished. So if it is right already,
// what looks like a partial checksum within is only data.
bool has_right_udp_checksum(Bytes frame, const IpLayer& layer) noexcept {
  const auto udp = read_at<UdpHeader>(frame, layer.transport);
  return layer.protocol == ip_protocol::udp && udp && udp->checksum != 0 &&
         add_payload(pseudo_header_of(frame, layer), frame.subspan(layer.transport)).is_valid();
}

}  // namespace

bool finish_checksum(const VnetHeader& request, MutableBytes front, const rte_mbuf* rest) noexcept {
  if ((request.flags & VnetHeader::needs_checksum) == 0) return true;
  // Only the offset tells that a CRC32c is wanted: no other protocol has its field there.
  const bool is_sctp = request.checksum_offset == offsetof(SctpHeader, checksum);
  const size_t field = size_t{request.checksum_start} + request.checksum_offset;
  if (field + (is_sctp ? sizeof(Be32) : sizeof(Be16)) > front.size()) return false;
  const MutableBytes covered = front.subspan(request.checksum_start);
  if (is_sctp) {
    write_sctp_checksum(covered, rest);
    return true;
  }
  const auto start_of = [](const rte_mbuf* part) {
    return part == nullptr ? nullptr : data_of(part);
  };
  Checksum sum = add_payload({}, covered, start_of(rest));
  for (; rest != nullptr; rest = rest->next) {
    sum = add_payload(sum, first_segment(rest), start_of(rest->next));
  }
  store(&front[field], never_zero(sum.finish()));
  return true;
}

void finish_checksum_if_partial(MutableBytes frame) noexcept {
  const auto outer = find_outer_layer(frame, frame.size());
  if (!outer) return;
  auto request = request_if_partial(frame, *outer);
  if (!request) {
    const auto inner = find_inner_layer(frame, frame.size(), *outer);
    if (inner) request = request_if_partial(frame, *inner);
    if (request && has_right_udp_checksum(frame, *outer)) return;
  }
  if (request) finish_checksum(*request, frame, nullptr);
}

}  // namespace ipoib
