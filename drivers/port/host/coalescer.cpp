#include "port/host/coalescer.hpp"

#include "port/buffers.hpp"
#include "wire/ip.hpp"

namespace ipoib {
namespace {

constexpr size_t longest_packet = 65535;
constexpr uint8_t ecn_echo = 0x40;

bool same_between(Bytes one, Bytes other, size_t begin, size_t end) noexcept {
  return std::memcmp(one.data() + begin, other.data() + begin, end - begin) == 0;
}

// All but the lengths, checksum and addresses.
bool ip_header_follows(Bytes packet, Bytes previous) noexcept {
  if (packet[0] >> 4 == 6) {
    return same_between(packet, previous, 0, offsetof(Ipv6Header, payload_length)) &&
           packet[offsetof(Ipv6Header, hop_limit)] == previous[offsetof(Ipv6Header, hop_limit)];
  }
  const auto now = load<Ipv4Header>(packet.data());
  const auto before = load<Ipv4Header>(previous.data());
  // RFC 6864: the identification of a packet that cannot be fragmented means nothing.
  return now.type_of_service == before.type_of_service && now.time_to_live == before.time_to_live &&
         now.fragment == before.fragment &&
         (now.fragment == Ipv4Header::dont_fragment ||
          now.identification == uint16_t(before.identification + 1));
}

Checksum pseudo_header_of(Bytes packet, size_t tcp_length) noexcept {
  const Bytes addresses = packet[0] >> 4 == 4 ? packet.subspan(offsetof(Ipv4Header, source), 8)
                                              : packet.subspan(offsetof(Ipv6Header, source), 32);
  const std::array<Be16, 2> rest{ip_protocol::tcp, uint16_t(tcp_length)};
  return Checksum().add(addresses).add(bytes_of(rest));
}

}  // namespace

auto Coalescer::Segment::of(const rte_mbuf* packet) noexcept -> Segment {
  const Bytes bytes = first_segment(packet);
  const auto family = family_of(bytes);
  if (packet->nb_segs != 1 || !family || length_of(bytes) != bytes.size() ||
      ether_type_of(packet->packet_type) != ether_type_of(*family) ||
      (packet->packet_type & kind_link_multicast) != 0) {
    return {};
  }
  if (*family == Family::ipv4) {
    const auto ip = load<Ipv4Header>(bytes.data());
    if (ip.size() != sizeof ip || ip.protocol != ip_protocol::tcp ||
        (ip.fragment & ~Ipv4Header::dont_fragment) != 0) {
      return {};
    }
  } else if (bytes[offsetof(Ipv6Header, next_header)] != ip_protocol::tcp) {
    return {};
  }
  const size_t start = ip_header_size(*family);
  const auto tcp = read_at<TcpHeader>(bytes, start);
  if (!tcp || tcp->size() < sizeof(TcpHeader) || start + tcp->size() > bytes.size()) return {};
  return {bytes, start, start + tcp->size()};
}

bool Coalescer::Segment::is_ipv4() const noexcept { return tcp_start == sizeof(Ipv4Header); }

uint8_t Coalescer::Segment::flags() const noexcept {
  return packet[tcp_start + offsetof(TcpHeader, flags)];
}

bool Coalescer::Segment::is_plain_data() const noexcept {
  return payload_size() != 0 && (flags() & ~(TcpHeader::psh | ecn_echo)) == TcpHeader::ack;
}

// The addresses end either IP header, and the ports follow them.
bool Coalescer::Segment::shares_flow(const Segment& other) const noexcept {
  const size_t addresses = is_ipv4() ? offsetof(Ipv4Header, source) : offsetof(Ipv6Header, source);
  return tcp_start == other.tcp_start &&
         same_between(packet, other.packet, addresses, tcp_start + offsetof(TcpHeader, sequence));
}

bool Coalescer::Segment::follows(const Segment& previous) const noexcept {
  const auto now = load<TcpHeader>(&packet[tcp_start]);
  const auto before = load<TcpHeader>(&previous.packet[tcp_start]);
  return now.sequence == uint32_t(before.sequence + previous.payload_size()) &&
         now.acknowledgement == before.acknowledgement && now.data_offset == before.data_offset &&
         (now.flags & ~TcpHeader::psh) == before.flags && now.window == before.window &&
         same_between(packet, previous.packet, tcp_start + offsetof(TcpHeader, urgent_pointer),
                      payload_start) &&
         ip_header_follows(packet, previous.packet);
}

bool Coalescer::Segment::is_intact() const noexcept {
  if (is_ipv4() && !Checksum().add(packet.first(tcp_start)).is_valid()) return false;
  const Bytes tcp = packet.subspan(tcp_start);
  return add_payload(pseudo_header_of(packet, tcp.size()), tcp).is_valid();
}

Coalescer::Coalescer(Burst packets) noexcept : packets_(packets) {
  for (size_t i = 0; i < packets.size(); ++i) segments_[i] = Segment::of(packets[i]);
}

bool Coalescer::next(Run& run) noexcept {
  while (cursor_ < packets_.size() && taken_[cursor_]) ++cursor_;
  if (cursor_ == packets_.size()) return false;
  const size_t first = cursor_++;
  run.packets[0] = packets_[first];
  run.count = 1;
  run.request = {};
  run.headers_size = 0;
  if (segments_[first].is_plain_data()) extend(run, first);
  return true;
}

void Coalescer::extend(Run& run, size_t first) noexcept {
  const Segment& head = segments_[first];
  const Segment* tail = &head;
  size_t length = head.packet.size();
  for (size_t i = first + 1; i < packets_.size(); ++i) {
    if (taken_[i]) continue;
    const Segment& segment = segments_[i];
    // What we cannot read, such as a fragment, may be of this flow: nothing overtakes it.
    if (segment.packet.empty()) break;
    if (!segment.shares_flow(head)) continue;
    const bool fits = tail->payload_size() == head.payload_size() &&
                      segment.payload_size() <= head.payload_size() &&
                      length + segment.payload_size() <= longest_packet;
    if (!fits || !segment.is_plain_data() || !segment.follows(*tail)) break;
    if ((tail == &head && !head.is_intact()) || !segment.is_intact()) break;
    taken_[i] = true;
    run.packets[run.count++] = packets_[i];
    length += segment.payload_size();
    tail = &segment;
  }
  if (tail != &head) merge_headers(run, head, *tail, length);
}

void Coalescer::merge_headers(Run& run, const Segment& head, const Segment& tail,
                              size_t length) noexcept {
  run.headers_size = head.payload_start;
  std::memcpy(run.headers.data(), head.packet.data(), run.headers_size);
  finish_ip_header(run.headers.data(), length);
  uint8_t* const tcp = &run.headers[head.tcp_start];
  tcp[offsetof(TcpHeader, flags)] = tail.flags();
  store(tcp + offsetof(TcpHeader, checksum),
        pseudo_header_of(head.packet, length - head.tcp_start).folded());
  run.request = {
      .flags = VnetHeader::needs_checksum,
      .segmentation = head.is_ipv4() ? VnetHeader::tcp_ipv4 : VnetHeader::tcp_ipv6,
      .header_length = uint16_t(sizeof(EthernetHeader) + head.payload_start),
      .segment_size = uint16_t(head.payload_size()),
      .checksum_start = uint16_t(sizeof(EthernetHeader) + head.tcp_start),
      .checksum_offset = offsetof(TcpHeader, checksum),
  };
}

}  // namespace ipoib
