#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "packets.hpp"
#include "protocol/wire/arp.hpp"
#include "protocol/wire/checksum.hpp"
#include "protocol/wire/icmp.hpp"
#include "protocol/wire/link_codec.hpp"
#include "protocol/wire/nd.hpp"
#include "protocol/wire/tcp.hpp"

namespace ipoib::test {
namespace {

Packet any_bytes(size_t size) {
  return *rc::gen::container<Packet>(size, rc::gen::resize(100, rc::gen::arbitrary<uint8_t>()));
}

size_t any_below(size_t limit) { return *rc::gen::resize(100, rc::gen::inRange<size_t>(0, limit)); }

IpAddress any_host(bool is_v4) {
  Packet bytes = any_bytes(16);
  bytes[0] = 0x20;
  return is_v4 ? IpAddress::v4(load<Be32>(bytes.data())) : load<IpAddress>(bytes.data());
}

LinkType any_link_type() { return any_below(2) == 0 ? LinkType::ethernet : LinkType::infiniband; }
LinkAddress any_link(LinkType type) { return load_link_address(any_bytes(20).data(), type); }

RC_GTEST_PROP(Property, ChecksumMatchesThePlainOneHoweverItIsSplit, ()) {
  const Packet bytes = any_bytes(any_below(300));
  const size_t first = any_below(bytes.size() + 1);
  const size_t second = any_below(bytes.size() - first + 1);
  const Bytes all(bytes);
  const uint16_t sum = Checksum()
                           .add(all.first(first))
                           .add(all.subspan(first, second))
                           .add(all.subspan(first + second))
                           .finish();
  RC_ASSERT(sum == plain_checksum(bytes));
}

RC_GTEST_PROP(Property, IncrementalUpdateMatchesAFreshSum, ()) {
  Packet bytes = with_byte(any_bytes(20), 0, 0x45);
  const uint16_t checksum = plain_checksum(bytes);
  const uint16_t before = load<Be16>(&bytes[8]);
  const auto after = uint16_t(any_below(65536));
  store(&bytes[8], Be16(after));
  RC_ASSERT(update_checksum(checksum, before, after) == plain_checksum(bytes));
}

RC_GTEST_PROP(Property, PrefixSurvivesTextAndHoldsItsAddress, (bool is_v4)) {
  const IpAddress address = any_host(is_v4);
  const IpPrefix prefix{address, uint8_t(any_below(address.bit_count() + 1))};
  RC_ASSERT(to_string(IpPrefix::parse(to_string(prefix)).value()) == to_string(prefix));
  RC_ASSERT(prefix.network().contains(address));
}

RC_GTEST_PROP(Property, ArpSurvivesTheWire, ()) {
  const LinkType type = any_link_type();
  const ArpPacket packet{ArpPacket::Operation::reply, any_link(type), any_host(true), std::nullopt,
                         any_host(true)};
  const bool is_same = ArpPacket::parse(written(packet), type) == packet;
  RC_ASSERT(is_same);
}

RC_GTEST_PROP(Property, NdSurvivesTheWire, (bool router, bool solicited, bool overrides)) {
  const LinkType type = any_link_type();
  const NdPacket packet{NdPacket::Type::advertisement,
                        any_host(false),
                        any_host(false),
                        any_host(false),
                        any_link(type),
                        router,
                        solicited,
                        overrides};
  const bool is_same = NdPacket::parse(written(packet), type) == packet;
  RC_ASSERT(is_same);
}

RC_GTEST_PROP(Property, ClampingKeepsTheChecksumRight, (bool is_v4)) {
  Packet segment = any_bytes(20);
  segment[12] = 0x80;
  segment[13] |= TcpHeader::syn;
  segment.resize(32, 1);
  const size_t option = 20 + any_below(9);
  const auto offered = uint16_t(any_below(65536));
  store(&segment[option], std::array<Be16, 2>{0x0204, offered});
  const size_t header = is_v4 ? 20 : 40;
  Packet packet =
      with_checksum((is_v4 ? ipv4_packet : ipv6_packet)(ip_protocol::tcp, segment), header + 16);

  const size_t mtu = 68 + any_below(9000);
  clamp_mss(packet, uint16_t(mtu));
  const size_t result = load<Be16>(&packet[header + option + 2]);
  RC_ASSERT(result == std::min<size_t>(offered, mtu - header - 20));
  RC_ASSERT(plain_transport_checksum(packet) == 0);
}

// The buffer has exactly the packet's size, so that a sanitizer sees any overrun.
RC_GTEST_PROP(Property, DamagedPacketsAreReadWithinTheirBounds, (bool is_v4)) {
  const uint8_t protocol = *rc::gen::element<uint8_t>(0, 1, 6, 43, 44, 51, 58, 60);
  Packet whole = (is_v4 ? ipv4_packet : ipv6_packet)(protocol, any_bytes(any_below(60)));
  whole[any_below(10)] ^= uint8_t(any_below(16));
  Packet packet(whole.begin(), whole.end() - int(any_below(21)));

  const auto transport = find_transport(packet);
  // RC_ASSERT evaluates both sides of an ||.
  if (transport) RC_ASSERT(transport->offset <= packet.size());
  RC_ASSERT(inspect_ipv4_options(packet).offset <= packet.size());
  RC_ASSERT(!NdPacket::parse(packet, LinkType::infiniband));
  RC_ASSERT(!Echo::parse(packet) || transport.has_value());
  clamp_mss(packet, 576);
  if (may_report(packet, IcmpError::time_exceeded)) {
    Packet error(1280);
    error.resize(write_icmp_error(error, IcmpError::time_exceeded, 0, any_host(is_v4), packet));
    RC_ASSERT(!error.empty());
    RC_ASSERT(!may_report(error, IcmpError::time_exceeded));
  }
}

}  // namespace
}  // namespace ipoib::test
