#include <gtest/gtest.h>

#include "packets.hpp"
#include "protocol/wire/arp.hpp"
#include "protocol/wire/nd.hpp"

namespace ipoib::test {
namespace {

constexpr LinkType ethernet = LinkType::ethernet;
constexpr LinkType infiniband = LinkType::infiniband;
constexpr MacAddress mac{{2, 0, 0, 0, 0, 1}};
constexpr size_t nd_checksum = 42;

IpoibAddress ipoib() { return {0x80, Qpn{0x123456}, Gid::of(Guid{0xabcd})}; }

NdPacket solicitation() {
  return {.source = ip("fe80::1"),
          .destination = solicited_node(ip("fe80::12:3456")),
          .target = ip("fe80::12:3456"),
          .link_address = ipoib()};
}

TEST(Arp, HasTheInfinibandLayout) {
  const ArpPacket request{
      .sender_link = ipoib(), .sender_ip = ip("192.0.2.1"), .target_ip = ip("192.0.2.2")};
  const Packet golden =
      hex("0020 0800 14 04 0001  80 123456 fe80000000000000 000000000000abcd c0000201"
          "00 000000 0000000000000000 0000000000000000 c0000202");
  EXPECT_EQ(written(request), golden);
  EXPECT_EQ(ArpPacket::parse(golden, infiniband), request);
  EXPECT_FALSE(ArpPacket::parse(golden, ethernet));
  EXPECT_FALSE(ArpPacket::parse(Bytes(golden).first(55), infiniband));
  for (size_t at = 0; at < 8; ++at) {
    EXPECT_FALSE(ArpPacket::parse(with_byte(golden, at, 9), infiniband)) << at;
  }
}

TEST(Arp, HasTheEthernetLayoutAndIgnoresPadding) {
  const ArpPacket reply{ArpPacket::Operation::reply, mac, ip("192.0.2.1"),
                        MacAddress{{2, 0, 0, 0, 0, 2}}, ip("192.0.2.2")};
  Packet golden = hex("0001 0800 06 04 0002 020000000001 c0000201 020000000002 c0000202");
  EXPECT_EQ(written(reply), golden);
  EXPECT_EQ(reply.write(MutableBytes(golden).first(27)), 0U);
  golden.resize(46);
  EXPECT_EQ(ArpPacket::parse(golden, ethernet), reply);
}

TEST(Nd, RouterDiscoveryLosesOnlyItsLinkAddresses) {
  const auto advertisement = [](const std::string& options) {
    Packet packet =
        hex("60000000 0000 3a ff fe800000000000000000000000000001"
            "ff020000000000000000000000000001 86 00 0000 40 00 0708 00000000 00000000" +
            options);
    finish_discovery(packet);
    return packet;
  };
  const std::string mtu = "05 01 0000 000007fc";
  Packet packet = advertisement("01 01 020000000001" + mtu);
  packet.resize(strip_link_options(packet).value_or(0));
  EXPECT_EQ(packet, advertisement(mtu));

  Packet damaged = with_byte(advertisement("01 01 020000000001"), 44, 1);
  EXPECT_FALSE(strip_link_options(damaged));
  Packet cut = advertisement("01 01 020000000001 05 02 0000 000007fc");
  EXPECT_FALSE(strip_link_options(cut));
  Packet neighbour = written(solicitation());
  EXPECT_FALSE(strip_link_options(neighbour));
}

TEST(Nd, HasTheInfinibandLayout) {
  const Packet golden = with_checksum(hex("60000000 0030 3a ff fe800000000000000000000000000001"
                                          "ff0200000000000000000001ff123456 8700 0000 00000000"
                                          "fe800000000000000000000000123456"
                                          "0103 0000 80 123456 fe80000000000000 000000000000abcd"),
                                      nd_checksum);
  EXPECT_EQ(written(solicitation()), golden);
  EXPECT_TRUE(is_neighbour_message(golden));
  EXPECT_EQ(NdPacket::parse(golden, infiniband), solicitation());
  EXPECT_FALSE(NdPacket::parse(golden, ethernet));
}

TEST(Nd, HasTheEthernetLayout) {
  const NdPacket advertisement{NdPacket::Type::advertisement,
                               ip("fe80::1"),
                               all_nodes,
                               ip("fe80::1"),
                               mac,
                               true,
                               false,
                               true};
  const Packet golden = with_checksum(hex("60000000 0020 3a ff fe800000000000000000000000000001"
                                          "ff020000000000000000000000000001 8800 0000 a0000000"
                                          "fe800000000000000000000000000001 0201 020000000001"),
                                      nd_checksum);
  EXPECT_EQ(written(advertisement), golden);
  EXPECT_EQ(NdPacket::parse(golden, ethernet), advertisement);
}

TEST(Nd, RefusesBadBytes) {
  const Packet good = written(solicitation());
  const auto accepts = [&](size_t offset, uint8_t value) {
    return NdPacket::parse(with_checksum(with_byte(good, offset, value), nd_checksum), infiniband)
        .has_value();
  };
  EXPECT_TRUE(accepts(64, 14)) << "an unknown option";
  EXPECT_FALSE(accepts(7, 254)) << "forwarded";
  EXPECT_FALSE(accepts(40, 134)) << "a router advertisement";
  EXPECT_FALSE(accepts(41, 1)) << "a code";
  EXPECT_FALSE(accepts(65, 0)) << "an empty option";
  EXPECT_FALSE(accepts(65, 4)) << "an option past the end";
  EXPECT_FALSE(NdPacket::parse(with_byte(good, 87, 0), infiniband)) << "the checksum";
  EXPECT_FALSE(NdPacket::parse(Bytes(good).first(87), infiniband));
}

TEST(Nd, RefusesBadAddresses) {
  const auto accepts = [](const NdPacket& packet) {
    return NdPacket::parse(written(packet), infiniband).has_value();
  };
  const IpAddress host = ip("fe80::1");
  const IpAddress group = solicited_node(host);
  EXPECT_TRUE(accepts({.destination = group, .target = host}));
  EXPECT_FALSE(accepts({.destination = host, .target = host}));
  EXPECT_FALSE(accepts({.destination = group, .target = host, .link_address = ipoib()}));
  EXPECT_FALSE(accepts({.source = host, .destination = group, .target = all_nodes}));
  EXPECT_FALSE(accepts({.source = all_nodes, .destination = group, .target = host}));
  EXPECT_FALSE(accepts({.source = host, .destination = group, .target = ip("192.0.2.1")}));
  EXPECT_FALSE(accepts({.type = NdPacket::Type::advertisement,
                        .source = host,
                        .destination = all_nodes,
                        .target = host,
                        .solicited = true}));
  Packet mapped_source = written(solicitation());
  store(&mapped_source[8], ip("192.0.2.1"));
  EXPECT_FALSE(NdPacket::parse(with_checksum(mapped_source, nd_checksum), infiniband));
}

}  // namespace
}  // namespace ipoib::test
