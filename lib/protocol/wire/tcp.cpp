#include "protocol/wire/tcp.hpp"

#include <algorithm>

#include "protocol/wire/checksum.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

constexpr uint8_t end_of_list = 0;
constexpr uint8_t no_operation = 1;
constexpr uint8_t maximum_segment_size = 2;
constexpr uint8_t md5_signature = 19;
constexpr uint8_t authentication_option = 29;

// The offset of the option's value. A signed segment has none to offer: a change would void it.
std::optional<size_t> find_mss(Bytes header) {
  std::optional<size_t> found;
  for (size_t at = sizeof(TcpHeader); at + 1 < header.size() && header[at] != end_of_list;) {
    const uint8_t kind = header[at];
    if (kind == no_operation) {
      ++at;
      continue;
    }
    const size_t length = header[at + 1];
    if (length < 2 || at + length > header.size()) break;
    if (kind == md5_signature || kind == authentication_option) return std::nullopt;
    if (kind == maximum_segment_size && length == 4) found = at + 2;
    at += length;
  }
  return found;
}

// A value at an odd offset straddles two words, and so counts with its bytes swapped.
uint16_t as_summed(uint16_t value, size_t offset) {
  return offset % 2 == 0 ? value : __builtin_bswap16(value);
}

}  // namespace

bool is_syn(Bytes ip_packet) noexcept {
  const auto transport = find_transport(ip_packet);
  if (!transport || transport->protocol != ip_protocol::tcp) return false;
  const size_t flags = transport->offset + offsetof(TcpHeader, flags);
  return flags < ip_packet.size() && (ip_packet[flags] & TcpHeader::syn) != 0;
}

bool clamp_mss(MutableBytes ip_packet, uint16_t mtu) noexcept {
  const auto family = family_of(ip_packet);
  if (!family) return false;
  const MutableBytes packet = ip_packet.first(std::min(ip_packet.size(), length_of(ip_packet)));
  const auto transport = find_transport(packet);
  if (!transport || transport->protocol != ip_protocol::tcp || transport->is_later_fragment) {
    return false;
  }
  const MutableBytes segment = packet.subspan(transport->offset);
  const auto tcp = read_at<TcpHeader>(segment);
  if (!tcp || (tcp->flags & TcpHeader::syn) == 0 || tcp->size() > segment.size()) return false;

  // Only the fixed headers count: RFC 6691 section 2.
  const size_t overhead = ip_header_size(*family) + sizeof(TcpHeader);
  const auto at = find_mss(segment.first(tcp->size()));
  if (!at || mtu <= overhead) return false;
  const uint16_t offered = load<Be16>(&segment[*at]);
  const auto fitting = uint16_t(mtu - overhead);
  if (offered <= fitting) return false;

  store(&segment[*at], Be16(fitting));
  store(&segment[offsetof(TcpHeader, checksum)],
        Be16(update_checksum(tcp->checksum, as_summed(offered, *at), as_summed(fitting, *at))));
  return true;
}

}  // namespace ipoib
