#include "offload/gro.hpp"

#include "device/buffers.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

constexpr size_t longest_packet = 65535;
constexpr uint8_t ecn_echo = 0x40;

// Headers are read a field at a time: copying a whole one to the stack stalls the loads from it.
template <typename Field>
Field field(Bytes packet, size_t offset) noexcept {
  return load<Field>(&packet[offset]);
}

template <typename Field>
bool same(Bytes one, Bytes other, size_t offset) noexcept {
  return field<Field>(one, offset) == field<Field>(other, offset);
}

// Over a whole number of 32-bit words, too few to be worth a call of memcmp.
bool same_between(Bytes one, Bytes other, size_t begin, size_t end) noexcept {
  for (size_t at = begin; at < end; at += sizeof(uint32_t)) {
    if (!same<uint32_t>(one, other, at)) return false;
  }
  return true;
}

void prefetch(Bytes bytes) noexcept {
  constexpr size_t cache_line = 64;
  for (size_t at = 0; at < bytes.size(); at += cache_line) __builtin_prefetch(&bytes[at]);
}

// All but the lengths, checksum and addresses.
bool ip_header_follows(Bytes packet, Bytes previous) noexcept {
  if (packet[0] >> 4 == 6) {
    return same<uint32_t>(packet, previous, offsetof(Ipv6Header, version_class_and_flow)) &&
           same<uint8_t>(packet, previous, offsetof(Ipv6Header, hop_limit));
  }
  constexpr size_t identification = offsetof(Ipv4Header, identification);
  // RFC 6864: the identification of a packet that cannot be fragmented means nothing.
  return same<uint8_t>(packet, previous, offsetof(Ipv4Header, type_of_service)) &&
         same<uint8_t>(packet, previous, offsetof(Ipv4Header, time_to_live)) &&
         same<uint16_t>(packet, previous, offsetof(Ipv4Header, fragment)) &&
         (field<Be16>(packet, offsetof(Ipv4Header, fragment)) == Ipv4Header::dont_fragment ||
          field<Be16>(packet, identification) ==
              uint16_t(field<Be16>(previous, identification) + 1));
}

Checksum pseudo_header_of(Bytes packet, size_t tcp_length) noexcept {
  const Bytes addresses = packet[0] >> 4 == 4 ? packet.subspan(offsetof(Ipv4Header, source), 8)
                                              : packet.subspan(offsetof(Ipv6Header, source), 32);
  const std::array<Be16, 2> rest{ip_protocol::tcp, uint16_t(tcp_length)};
  return Checksum().add(addresses).add(bytes_of(rest));
}

void finish_ip_header(uint8_t* header, size_t length) noexcept {
  if (header[0] >> 4 == 6) {
    store(header + offsetof(Ipv6Header, payload_length), Be16(length - sizeof(Ipv6Header)));
    return;
  }
  const uint16_t before = load<Be16>(header + offsetof(Ipv4Header, total_length));
  uint8_t* const checksum = header + offsetof(Ipv4Header, checksum);
  store(checksum, Be16(update_checksum(load<Be16>(checksum), before, length)));
  store(header + offsetof(Ipv4Header, total_length), Be16(length));
}

}  // namespace

bool Gro::Segment::read(const rte_mbuf* mbuf) noexcept {
  const Bytes bytes = first_segment(mbuf);
  const auto family = family_of(bytes);
  if (mbuf->nb_segs != 1 || !family || length_of(bytes) != bytes.size() ||
      ether_type_of(mbuf->packet_type) != ether_type_of(*family) ||
      (mbuf->packet_type & kind_link_multicast) != 0) {
    return false;
  }
  if (*family == Family::ipv4) {
    constexpr uint8_t without_options = 0x45;
    if (bytes[0] != without_options || bytes[offsetof(Ipv4Header, protocol)] != ip_protocol::tcp ||
        (field<Be16>(bytes, offsetof(Ipv4Header, fragment)) & ~Ipv4Header::dont_fragment) != 0) {
      return false;
    }
  } else if (bytes[offsetof(Ipv6Header, next_header)] != ip_protocol::tcp) {
    return false;
  }
  const size_t start = ip_header_size(*family);
  if (start + sizeof(TcpHeader) > bytes.size()) return false;
  const size_t tcp_size = size_t{4} * (bytes[start + offsetof(TcpHeader, data_offset)] >> 4);
  if (tcp_size < sizeof(TcpHeader) || start + tcp_size > bytes.size()) return false;
  packet = bytes;
  tcp_start = start;
  payload_start = start + tcp_size;
  return true;
}

bool Gro::Segment::is_ipv4() const noexcept { return tcp_start == sizeof(Ipv4Header); }

uint8_t Gro::Segment::flags() const noexcept {
  return packet[tcp_start + offsetof(TcpHeader, flags)];
}

bool Gro::Segment::is_plain_data() const noexcept {
  return payload_size() != 0 && (flags() & ~(TcpHeader::psh | ecn_echo)) == TcpHeader::ack;
}

// The addresses end either IP header, and the ports follow them.
bool Gro::Segment::shares_flow(const Segment& other) const noexcept {
  const size_t addresses = is_ipv4() ? offsetof(Ipv4Header, source) : offsetof(Ipv6Header, source);
  return tcp_start == other.tcp_start &&
         same_between(packet, other.packet, addresses, tcp_start + offsetof(TcpHeader, sequence));
}

bool Gro::Segment::follows(const Segment& previous) const noexcept {
  const Bytes now = packet.subspan(tcp_start);
  const Bytes before = previous.packet.subspan(tcp_start);
  constexpr size_t sequence = offsetof(TcpHeader, sequence);
  return field<Be32>(now, sequence) ==
             uint32_t(field<Be32>(before, sequence) + previous.payload_size()) &&
         same<uint32_t>(now, before, offsetof(TcpHeader, acknowledgement)) &&
         same<uint8_t>(now, before, offsetof(TcpHeader, data_offset)) &&
         (flags() & ~TcpHeader::psh) == previous.flags() &&
         same<uint16_t>(now, before, offsetof(TcpHeader, window)) &&
         same<uint16_t>(now, before, offsetof(TcpHeader, urgent_pointer)) &&
         same_between(now, before, sizeof(TcpHeader), payload_start - tcp_start) &&
         ip_header_follows(packet, previous.packet);
}

bool Gro::Segment::is_intact(const uint8_t* next) const noexcept {
  if (is_ipv4() && !Checksum().add(packet.first(tcp_start)).is_valid()) return false;
  const Bytes tcp = packet.subspan(tcp_start);
  return add_payload(pseudo_header_of(packet, tcp.size()), tcp, next).is_valid();
}

Gro::Gro(Burst packets) noexcept : packets_(packets) {
  for (const rte_mbuf* packet : packets) __builtin_prefetch(data_of(packet));
  constexpr unsigned hash_bits = 7;
  std::array<uint8_t, 1U << hash_bits> later{};
  for (size_t i = packets.size(); i-- > 0;) {
    Segment& segment = segments_[i];
    if (segment.read(packets[i])) {
      const uint32_t hash = field<uint32_t>(segment.packet, segment.tcp_start) * 0x9e3779b1U;
      segment.successor = std::exchange(later[hash >> (32 - hash_bits)], i);
    } else {
      // An unparsed packet, such as a fragment, may be of any flow, so GRO merges nothing past it.
      later = {};
    }
  }
}

bool Gro::next(Run& run) noexcept {
  while (cursor_ < packets_.size() && taken_[cursor_]) ++cursor_;
  if (cursor_ == packets_.size()) return false;
  const size_t first = cursor_++;
  run.packets[0] = packets_[first];
  run.count = 1;
  run.request = {};
  run.headers_size = 0;
  if (segments_[first].successor != 0 && segments_[first].is_plain_data()) extend(run, first);
  return true;
}

void Gro::extend(Run& run, size_t first) noexcept {
  const Segment& head = segments_[first];
  const Segment* tail = &head;
  size_t length = head.packet.size();
  std::array<uint8_t, burst_size> members{uint8_t(first)};
  size_t found = 1;
  for (size_t i = head.successor; i != 0; i = segments_[i].successor) {
    const Segment& segment = segments_[i];
    if (taken_[i] || !segment.shares_flow(head)) continue;
    const bool fits = tail->payload_size() == head.payload_size() &&
                      segment.payload_size() <= head.payload_size() &&
                      length + segment.payload_size() <= longest_packet;
    if (!fits || !segment.is_plain_data() || !segment.follows(*tail)) break;
    members[found++] = i;
    length += segment.payload_size();
    tail = &segment;
  }
  if (found == 1) return;

  const size_t intact = count_intact(std::span(members).first(found));
  if (intact <= 1) return;
  length = head.packet.size();
  for (const size_t i : std::span(members).subspan(1, intact - 1)) {
    taken_[i] = true;
    run.packets[run.count++] = packets_[i];
    length += segments_[i].payload_size();
  }
  merge_headers(run, head, segments_[members[intact - 1]], length);
}

// Of two or more, how many come before the first with a wrong checksum.
size_t Gro::count_intact(std::span<const uint8_t> members) const noexcept {
  // Prefetching one packet ahead is too little when they are in another core's cache.
  constexpr size_t ahead = 2;
  for (const size_t i : members.first(ahead)) prefetch(segments_[i].packet);
  for (size_t i = 0; i < members.size(); ++i) {
    const uint8_t* next = nullptr;
    if (i + ahead < members.size()) {
      const Segment& later = segments_[members[i + ahead]];
      next = &later.packet[later.tcp_start];
    }
    if (!segments_[members[i]].is_intact(next)) return i;
  }
  return members.size();
}

void Gro::merge_headers(Run& run, const Segment& head, const Segment& tail,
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
