#include "protocol/wire/membership.hpp"

#include <gtest/gtest.h>

namespace ipoib {
namespace {

using Type = GroupRecord::Type;

IpAddress address(std::string_view text) { return IpAddress::parse(text).value(); }

MembershipMessage igmp(const std::vector<uint8_t>& body) {
  std::vector<uint8_t> packet(sizeof(Ipv4Header) + body.size());
  write_ip_header(packet, {address("192.0.2.9"), all_hosts(Family::ipv4), ip_protocol::igmp, 1,
                           uint16_t(body.size())});
  std::ranges::copy(body, packet.begin() + sizeof(Ipv4Header));
  return MembershipMessage::parse(packet).value();
}

TEST(Membership, TellsTheVersionsOfAQueryApart) {
  EXPECT_EQ(igmp({0x11, 0, 0xee, 0xff, 0, 0, 0, 0}).version, 1);
  EXPECT_EQ(igmp({0x11, 100, 0xee, 0x9b, 0, 0, 0, 0}).version, 2);
  // Both times are in floating point.
  EXPECT_EQ(igmp({0x11, 0x80, 0xeb, 0xef, 0, 0, 0, 0, 2, 0x90, 0, 0}).query,
            (GroupQuery{address("0.0.0.0"), 12800ms, 256s}));
}

TEST(Membership, ReadsWhatItWritesAndRefusesAnyDamage) {
  const IpAddress ipv4 = address("192.0.2.9");
  const IpAddress ipv6 = address("fe80::9");
  const std::vector<MembershipMessage> messages{
      {ipv4, 3, GroupQuery{address("239.1.1.1"), 1s, 125s}},
      {ipv6, 3, GroupQuery{address("::"), 10s, 125s}},
      {ipv4, 1, {}, {{Type::is_exclude, address("239.1.1.1")}}},
      {ipv4, 2, {}, {{Type::to_include, address("239.1.1.1")}}},
      {ipv6, 2, {}, {{Type::is_exclude, address("ff05::1")}}},
      {ipv4,
       3,
       {},
       {{Type::allow, address("232.1.1.1"), {ipv4}}, {Type::to_exclude, address("239.1.1.1")}}},
      {ipv6, 3, {}, {{Type::block, address("ff35::1"), {ipv6, ipv6}}}}};
  for (const MembershipMessage& message : messages) {
    std::vector<uint8_t> packet = message.write();
    EXPECT_EQ(MembershipMessage::parse(packet), message);
    for (size_t size = 0; size < packet.size(); ++size) {
      EXPECT_FALSE(MembershipMessage::parse(Bytes(packet).first(size)));
    }
    packet.back() ^= 1;
    EXPECT_FALSE(MembershipMessage::parse(packet));
  }
}

}  // namespace
}  // namespace ipoib
