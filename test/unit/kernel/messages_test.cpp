#include "linux/messages.hpp"

#include <gtest/gtest.h>
#include <sys/socket.h>

#include <linux/rtnetlink.h>

#include <random>

#include "namespace_test.hpp"

namespace ipoib::kernel {
namespace {

std::vector<uint8_t> serialise(Request request) {
  const auto* start = reinterpret_cast<const uint8_t*>(&request.header());
  return {start, start + request.header().nlmsg_len};
}

std::vector<uint8_t> multipath_route(uint32_t hops) {
  Request request(RTM_NEWROUTE, 0, rtmsg{.rtm_family = AF_INET, .rtm_type = RTN_UNICAST});
  request.put<uint32_t>(RTA_TABLE, 1000).nest(RTA_MULTIPATH, [&] {
    for (uint32_t i = 0; i < hops; ++i) {
      request.record(bytes_of(rtnexthop{.rtnh_ifindex = 2}),
                     [&] { request.put(RTA_GATEWAY, Be32(i)); });
    }
  });
  return serialise(request);
}

TEST(Messages, ARequestGrowsInsideANest) {
  const auto bytes = multipath_route(200);
  Bytes datagram = bytes;
  const RouteReport report = parse_route(take_message(datagram).value()).value();
  EXPECT_TRUE(datagram.empty());
  EXPECT_EQ(report.key, (RouteKey{1000, prefix("0.0.0.0/0")}));
  ASSERT_EQ(report.route.hops.size(), 200U);
  EXPECT_EQ(report.route.hops.back().hop, (Hop{2, IpAddress::v4(199)}));
}

TEST(Messages, ABridgeLosingAPortIsNoLinkLost) {
  for (const uint8_t family : {AF_UNSPEC, AF_BRIDGE}) {
    const auto bytes = serialise(Request(RTM_DELLINK, 0, ifinfomsg{.ifi_family = family}));
    Bytes datagram = bytes;
    EXPECT_EQ(parse_link(take_message(datagram).value()).has_value(), family == AF_UNSPEC);
  }
}

TEST(Messages, DamagedRoutesAreRefusedOrWellFormed) {
  std::mt19937 random(1);
  int accepted = 0;
  for (int i = 0; i < 20000; ++i) {
    auto bytes = multipath_route(3);
    for (int damage = 0; damage < 3; ++damage) bytes[random() % bytes.size()] = uint8_t(random());
    Bytes datagram = bytes;
    const auto message = take_message(datagram);
    const auto report = message ? parse_route(*message) : std::nullopt;
    if (!report) continue;
    ++accepted;
    ASSERT_LE(report->key.prefix.length, report->key.prefix.address.bit_count());
    ASSERT_LE(report->route.hops.size(), bytes.size() / sizeof(rtnexthop));
  }
  EXPECT_GT(accepted, 0);
}

TEST(Messages, ReadsTheGroupFilesOfProc) {
  EXPECT_EQ(parse_igmp("Idx\tDevice    : Count Querier\tGroup    Users Timer\tReporter\n"
                       "12\ta-very-long-nam:     1      V3\n"
                       "\t\t\t\t120000E0     1 0:00000000\t\t0\n\t\t\t\tnonsense\n"),
            (std::vector<Membership>{{12, address("224.0.0.18")}}));
  EXPECT_EQ(parse_igmp6("3    a               ff020000000000000000000000000012     1 00000004 0\n"
                        "3    a               ff010000000000000000000000000001     1 00000008 0\n"
                        "4    b               ff02"),
            (std::vector<Membership>{{3, address("ff02::12")}}));
}

}  // namespace
}  // namespace ipoib::kernel
