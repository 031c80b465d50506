// The parts that need no port.
#include <gtest/gtest.h>

#include "net/claims.hpp"
#include "net/directory.hpp"
#include "net/subscriptions.hpp"
#include "net/translation.hpp"
#include "protocol/wire/checksum.hpp"
#include "protocol/wire/link_codec.hpp"
#include "unit/net/net_test.hpp"

namespace ipoib::net {
namespace {

IpoibAddress link_at(uint64_t guid, uint32_t qpn) { return {0, Qpn{qpn}, Gid::of(Guid{guid})}; }

class PeerMacs : public testing::Test {
 protected:
  MacAddress learn(uint64_t guid, uint32_t qpn, std::string_view address, uint16_t lid = 7) {
    return directory.learn(link_at(guid, qpn), ip(address), Lid{lid}).mac;
  }

  SourceTable sources;
  Directory directory{sources, mac_of(Guid{1}), 20};
};

TEST_F(PeerMacs, AMacComesFromTheGuid) {
  EXPECT_EQ(to_string(learn(0x0002c90300a1b2c3, 72, "192.0.2.2")), "02:01:c9:a1:b2:c3");
  EXPECT_NE(learn(1, 72, "192.0.2.3", 8), mac_of(Guid{1})) << "a kernel interface on our own port";
}

TEST_F(PeerMacs, ARebootOrANewLidKeepsTheMac) {
  const MacAddress mac = learn(5, 72, "192.0.2.2");
  learn(5, 99, "fe80::5", 8);
  EXPECT_EQ(learn(5, 99, "192.0.2.2", 8), mac);
  EXPECT_EQ(learn(5, 99, "fe80::5", 8), mac);
  EXPECT_EQ(directory.find(mac)->link.qpn, Qpn{99});
  EXPECT_EQ(sources.find({Lid{8}, Qpn{99}}), mac);
  EXPECT_EQ(sources.find({Lid{7}, Qpn{72}}), std::nullopt);
}

TEST_F(PeerMacs, InterfacesOnOnePortStayApartWhenAnAddressMoves) {
  const MacAddress first = learn(5, 72, "192.0.2.2");
  learn(5, 72, "192.0.2.100");
  const MacAddress second = learn(5, 73, "192.0.2.3");
  EXPECT_NE(first, second);
  EXPECT_EQ(learn(5, 73, "192.0.2.100"), second);
  EXPECT_EQ(sources.find({Lid{7}, Qpn{72}}), first);
  EXPECT_EQ(sources.find({Lid{7}, Qpn{73}}), second);
  EXPECT_EQ(sources.find({Lid{7}, Qpn{500}}), first) << "a QP that nobody advertises";
}

TEST_F(PeerMacs, ALidThatChangesHandsNamesItsNewOwner) {
  learn(5, 72, "192.0.2.2");
  const MacAddress newcomer = learn(6, 72, "192.0.2.3");
  EXPECT_EQ(sources.find({Lid{7}, Qpn{72}}), newcomer);
}

TEST_F(PeerMacs, TheTablesAreBounded) {
  for (uint32_t qpn = 2; qpn < 50; ++qpn) learn(5, qpn, "0.0.0.0");
  EXPECT_EQ(directory.size(), Directory::most_on_one_port);
  const MacAddress lively = learn(9, 72, "192.0.2.9", 9);
  for (uint16_t n = 100; n < 200; ++n) {
    learn(n, 72, "0.0.0.0", n);
    learn(9, 72, "192.0.2.9", 9);
  }
  EXPECT_EQ(directory.size(), 20U);
  EXPECT_EQ(sources.find({Lid{9}, Qpn{72}}), lively);
  EXPECT_EQ(sources.find({Lid{100}, Qpn{72}}), std::nullopt);

  Claims claims;
  for (uint32_t n = 0; n < 1000; ++n) claims.add(ip("10.0.0.1").plus(n), Instant{} + n * 1s);
  EXPECT_EQ(claims.all().size(), Claims::capacity);
  EXPECT_TRUE(claims.all().contains(ip("10.0.0.1").plus(999)));

  Subscriptions subscriptions;
  MembershipMessage report;
  for (uint32_t n = 0; n < 2000; ++n) report.records.push_back({.group = ip("239.0.0.0").plus(n)});
  EXPECT_FALSE(subscriptions.on_report(report));
  EXPECT_EQ(subscriptions.wanted().joined.size(), Subscriptions::most_reported_groups + 2);
}

TEST(Reports, AGroupIsLeftWithItsLastSource) {
  Subscriptions subscriptions;
  const auto is_joined_after = [&](GroupRecord::Type type, const char* source) {
    subscriptions.on_report({.records = {{type, ip("232.1.1.1"), {ip(source)}}}});
    return subscriptions.wanted().joined.contains(ip("232.1.1.1"));
  };
  EXPECT_TRUE(is_joined_after(GroupRecord::Type::allow, "192.0.2.1"));
  EXPECT_TRUE(is_joined_after(GroupRecord::Type::allow, "192.0.2.2"));
  EXPECT_TRUE(is_joined_after(GroupRecord::Type::block, "192.0.2.1"));
  EXPECT_FALSE(is_joined_after(GroupRecord::Type::block, "192.0.2.2"));
}

class Translation : public testing::Test {
 protected:
  // With an MTU option before the link address, and a nonce after it.
  static Buffer message(Discovery type, uint8_t option, const LinkAddress& link) {
    constexpr std::array<size_t, 5> sizes{8, 16, 24, 24, 40};
    Buffer body(sizes.at(size_t(type) - 133), 0x20);
    body[0] = uint8_t(type);
    body[1] = body[2] = body[3] = 0;
    body.insert(body.end(), {5, 1, 0, 0, 0, 0, 7, 0xfc});
    const bool is_ethernet = link_type_of(link) == LinkType::ethernet;
    body.insert(body.end(), {option, uint8_t(is_ethernet ? 1 : 3)});
    body.resize(body.size() + (is_ethernet ? 6 : 22));
    store_link_address(&body[body.size() - (is_ethernet ? 6 : 20)], link);
    body.insert(body.end(), {14, 1, 1, 2, 3, 4, 5, 6});
    const IpFields fields{ip("fe80::1"), ip("fe80::2"), ip_protocol::icmpv6, 255,
                          uint16_t(body.size())};
    store(&body[2],
          pseudo_header_sum(fields.source, fields.destination, fields.protocol, body.size())
              .add(body)
              .finish());
    Buffer packet(sizeof(Ipv6Header));
    write_ip_header(packet, fields);
    packet.insert(packet.end(), body.begin(), body.end());
    return packet;
  }
  std::optional<Buffer> convert(Bytes packet, const LinkAddress& to) {
    const LinkType from =
        link_type_of(to) == LinkType::ethernet ? LinkType::infiniband : LinkType::ethernet;
    return translate(EtherType::ipv6, packet, from, [&](const Mention& mention) {
      mentions.push_back(mention);
      return to;
    });
  }

  const LinkAddress mac = MacAddress{{2, 1, 2, 3, 4, 5}};
  const LinkAddress ipoib = link_at(5, 72);
  std::vector<Mention> mentions;
};

TEST_F(Translation, EveryDiscoveryMessageGoesBothWays) {
  for (uint8_t number = 133; number <= 137; ++number) {
    const Discovery type{number};
    const uint8_t option = type >= Discovery::neighbour_advertisement ? 2 : 1;
    EXPECT_EQ(convert(message(type, option, mac), ipoib), message(type, option, ipoib));
    EXPECT_EQ(convert(message(type, option, ipoib), mac), message(type, option, mac));
    EXPECT_EQ(mentions.back().link, ipoib);
    EXPECT_EQ(mentions.back().is_sender, type != Discovery::redirect);
    EXPECT_EQ(mentions.back().address == ip("fe80::1"), option == 1);
  }
}

TEST_F(Translation, ADamagedMessageGetsNoNewChecksumAndTeachesNothing) {
  const Buffer sound = message(Discovery::router_advertisement, 1, ipoib);
  for (size_t at = offsetof(Ipv6Header, payload_length); at < sound.size(); ++at) {
    Buffer damaged = sound;
    damaged[at] ^= 0x10;
    EXPECT_EQ(convert(damaged, mac), std::nullopt) << at;
    EXPECT_EQ(convert(Bytes(sound).first(at), mac), std::nullopt) << at;
  }
  EXPECT_EQ(convert(message(Discovery::router_advertisement, 1, mac), mac), std::nullopt);
  EXPECT_TRUE(mentions.empty());
}

}  // namespace
}  // namespace ipoib::net
