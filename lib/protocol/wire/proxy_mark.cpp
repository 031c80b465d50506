#include "protocol/wire/proxy_mark.hpp"

#include "protocol/wire/checksum.hpp"
#include "protocol/wire/ip.hpp"
#include "protocol/wire/link_codec.hpp"

namespace ipoib {
namespace {

using Mark = std::array<uint8_t, proxy_mark_size>;

Mark spelling_of(ProxyMark mark) { return {253, 1, 'p', 'r', 'o', 'x', 'y', uint8_t(mark)}; }

}  // namespace

size_t add_proxy_mark(MutableBytes buffer, size_t size, EtherType type, ProxyMark mark) noexcept {
  if (mark == ProxyMark::none) return size;
  store(&buffer[size], spelling_of(mark));
  size += proxy_mark_size;
  if (type == EtherType::arp) return size;

  const MutableBytes icmp = buffer.first(size).subspan(sizeof(Ipv6Header));
  store(&buffer[offsetof(Ipv6Header, payload_length)], Be16(icmp.size()));
  // Updates the ICMPv6 checksum for the mark, and for the greater length in the pseudo-header.
  const std::array<Be16, 2> rest{uint16_t(~load<Be16>(&icmp[2])), uint16_t{proxy_mark_size}};
  store(&icmp[2], Checksum().add(bytes_of(rest)).add(spelling_of(mark)).finish());
  return size;
}

ProxyMark proxy_mark_of(Bytes message, EtherType type, LinkType link) noexcept {
  constexpr size_t arp_without_links = 16;
  const size_t at = type == EtherType::arp ? arp_without_links + 2 * link_address_size(link)
                                           : length_of(message) - proxy_mark_size;
  for (const ProxyMark mark : {ProxyMark::own, ProxyMark::on_behalf}) {
    if (read_at<Mark>(message, at) == spelling_of(mark)) return mark;
  }
  return ProxyMark::none;
}

}  // namespace ipoib
