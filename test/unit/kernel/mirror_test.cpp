#include <netinet/in.h>

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <thread>

#include "namespace_test.hpp"

namespace ipoib::kernel {
namespace {

using MirrorTest = NamespaceTest;

IpPrefix numbered(Family family, uint32_t number) {
  return IpPrefix::host(address(family == Family::ipv4 ? "10.0.0.0" : "fd00::").plus(number));
}

FileDescriptor join(int ifindex, const IpAddress& group) {
  const bool v4 = group.is_v4();
  FileDescriptor member(socket(v4 ? AF_INET : AF_INET6, SOCK_DGRAM, 0));
  const ip_mreqn four{.imr_multiaddr = {htonl(group.to_v4())}, .imr_ifindex = ifindex};
  const ipv6_mreq six{load<in6_addr>(group.bytes.data()), unsigned(ifindex)};
  EXPECT_EQ(v4 ? setsockopt(member.get(), IPPROTO_IP, IP_ADD_MEMBERSHIP, &four, sizeof four)
               : setsockopt(member.get(), IPPROTO_IPV6, IPV6_JOIN_GROUP, &six, sizeof six),
            0);
  return member;
}

TEST_F(MirrorTest, FollowsLinksAndAddresses) {
  EXPECT_EQ(route("192.0.2.255/32", local_table), "broadcast a");
  ip("address add 10.0.0.1 peer 10.0.0.2 dev b\naddress add fe80::1/64 dev b\nlink set dev a down");
  settle();
  EXPECT_FALSE(seen_.links[a_].up);
  EXPECT_TRUE(seen_.addresses.contains({b_, prefix("10.0.0.1/32")}));
  EXPECT_TRUE(seen_.addresses.contains({b_, prefix("fe80::1/64")}));
  taps_.clear();
  EXPECT_EQ(route("198.51.100.0/24"), "none");
  EXPECT_FALSE(seen_.links.contains(b_));
  for (const auto& [ifindex, owned] : seen_.addresses) EXPECT_TRUE(owned.address.is_loopback());
}

TEST_F(MirrorTest, ARouteThatGoesBeforeItIsReportedAgainIsWithdrawn) {
  ip("route add 10.0.0.0/8 dev a table 7");
  EXPECT_EQ(route("10.0.0.0/8", 7), "a");
  EXPECT_TRUE(mirror_->has_caught_up());
  seen_.expects_repeats = true;
  mirror_->report_again(7);
  EXPECT_FALSE(mirror_->has_caught_up());
  ip("route delete 10.0.0.0/8 table 7");
  EXPECT_EQ(route("10.0.0.0/8", 7), "none");
  EXPECT_TRUE(mirror_->has_caught_up());
}

TEST_F(MirrorTest, ReportsAgainJustWhatIsAskedForWithoutADump) {
  links_->set_carrier(b_, true);
  ip("nexthop add id 1 via 198.51.100.2 dev b\nnexthop add id 2 group 1\n"
     "route add 10.1.0.0/16 dev a table 7\nroute add 10.2.0.0/16 nhid 2 table 7\n"
     "route add 10.3.0.0/16 nexthop via 192.0.2.2 nexthop via 198.51.100.2\n"
     "route add 10.4.0.0/16 dev a metric 1\nroute add 10.4.0.0/16 dev b metric 2");
  settle();
  const Recorder all = seen_;
  const uint64_t resyncs = mirror_->statistics().resyncs;
  const auto repeated = [&](const auto& ask) {
    seen_ = {};
    seen_.expects_repeats = true;
    ask();
    EXPECT_FALSE(mirror_->has_caught_up());
    settle();
    // The kernel may still be announcing IPv6 routes that came with the carrier.
    std::erase_if(seen_.routes, [](const auto& one) { return !one.first.prefix.address.is_v4(); });
    return seen_.routes;
  };
  const auto those = [&](const auto& is_wanted) {
    auto routes = all.routes;
    std::erase_if(routes, [&](const auto& one) {
      return !one.first.prefix.address.is_v4() || !is_wanted(one.first, one.second);
    });
    return routes;
  };

  EXPECT_TRUE(repeated([&] { mirror_->report_again(7); }) ==
              those([](const RouteKey& key, const Route&) { return key.table == 7; }));
  EXPECT_EQ(seen_.routes.size(), 2U);
  EXPECT_TRUE(repeated([&] { mirror_->report_again_by(b_); }) ==
              those([&](const RouteKey&, const Route& route) {
                return std::ranges::count(route.hops, b_, &Hop::ifindex) != 0;
              }));
  EXPECT_EQ(seen_.links.at(b_).name, "b");
  EXPECT_TRUE(seen_.addresses.contains({b_, prefix("198.51.100.1/24")}));
  EXPECT_FALSE(seen_.addresses.contains({a_, prefix("192.0.2.1/24")}));
  EXPECT_EQ(mirror_->statistics().resyncs, resyncs);
}

TEST_F(MirrorTest, HasCaughtUpOnlyWithAllThatCameBeforeTheBarrier) {
  constexpr uint32_t count = 1500;
  const auto catch_up = [&] {
    mirror_->catch_up();
    for (const Instant end = Clock::now() + 60s; !mirror_->has_caught_up() && Clock::now() < end;) {
      mirror_->advance(Clock::now());
      mirror_->process(Clock::now());
      std::this_thread::yield();
    }
    return std::ranges::count_if(seen_.routes,
                                 [](const auto& one) { return one.first.table == 7; });
  };
  // The first overflows.
  for (const int buffer_bytes : {4096, 8 << 20}) {
    restart_mirror(buffer_bytes);
    for (uint32_t i = 0; i < count; ++i) {
      links_->add_route(7, numbered(Family::ipv4, i), {.hops = {{a_}}});
    }
    EXPECT_EQ(catch_up(), count);
    ip("link set dev a down\nlink set dev a up");
    EXPECT_EQ(catch_up(), 0);
  }
}

TEST_F(MirrorTest, ReportsOnlyTheBestRoute) {
  ip("route add 10.0.0.0/8 via 192.0.2.2 metric 20\nroute add prohibit 10.0.0.0/8 metric 10");
  EXPECT_EQ(route("10.0.0.0/8"), "prohibit metric 10");
  ip("route append 10.0.0.0/8 dev b metric 20\nroute delete 10.0.0.0/8 metric 10");
  EXPECT_EQ(route("10.0.0.0/8"), "a via 192.0.2.2 metric 20");
  ip("route prepend 10.0.0.0/8 via inet6 fe80::1 dev a metric 20");
  EXPECT_EQ(route("10.0.0.0/8"), "a via fe80::1 metric 20");
  EXPECT_TRUE(seen_.withdrawn.empty());
}

TEST_F(MirrorTest, IgnoresRoutesThatForwardingCannotUse) {
  const size_t before = seen_.route_reports;
  ip("route add 239.0.0.0/8 dev a\n"
     "route add fe80::/64 dev a\nroute add ff05::/16 dev a\nroute add ::ffff:10.0.0.0/104 dev a");
  settle();
  EXPECT_EQ(seen_.route_reports, before);
}

TEST_F(MirrorTest, ReportsWhatElseARouteHas) {
  const auto best = [this](std::string_view destination) {
    settle();
    return seen_.routes.at({main_table, prefix(destination)});
  };
  ip("route add 10.0.0.0/8 dev a mtu 1300 src 198.51.100.1\nroute add throw 10.1.0.0/16");
  EXPECT_EQ(best("10.0.0.0/8").mtu, 1300U);
  EXPECT_EQ(best("10.0.0.0/8").source, address("198.51.100.1"));
  EXPECT_EQ(route("10.1.0.0/16"), "throw");

  ip("route add 10.0.0.0/8 tos 0x10 dev b metric 9\nroute replace 10.0.0.0/8 dev b");
  EXPECT_EQ(best("10.0.0.0/8").extra, Route::Extra::tos);
  ip("route delete 10.0.0.0/8 tos 0x10");
  EXPECT_EQ(best("10.0.0.0/8").extra, Route::Extra::none);
  EXPECT_EQ(route("10.0.0.0/8"), "b");
}

TEST_F(MirrorTest, WithdrawsARouteWhenItExpiresButNotIfItWasRenewed) {
  ip("route add fd01::/16 dev a expires 2\nroute add fd01::/16 dev b metric 2000\n"
     "address add fd02::1/64 dev a nodad valid_lft 2 preferred_lft 2\n"
     "address change fd02::1/64 dev a nodad valid_lft 600 preferred_lft 600");
  // Linux's own collection of it may take 30 s.
  const Instant end = Clock::now() + 20s;
  while (route("fd01::/16") != "b metric 2000" && Clock::now() < end)
    std::this_thread::sleep_for(50ms);
  EXPECT_EQ(route("fd01::/16"), "b metric 2000");
  EXPECT_EQ(route("fd02::/64"), "a metric 256");
}

TEST_F(MirrorTest, ReportsTheRoutersOfEveryTable) {
  using Routers = decltype(seen_.routers);
  ip("route add 10.0.0.0/8 via 192.0.2.2 table 7\nroute add 11.0.0.0/8 via 192.0.2.2\n"
     "route add 11.0.0.0/8 via 198.51.100.2 metric 5");
  settle();
  EXPECT_EQ(seen_.routers, (Routers{{a_, address("192.0.2.2")}, {b_, address("198.51.100.2")}}));
  ip("route flush 11.0.0.0/8");
  settle();
  EXPECT_EQ(seen_.routers, (Routers{{a_, address("192.0.2.2")}}));
}

TEST_F(MirrorTest, KeepsRulesInTheKernelsOrder) {
  const auto listed = [this] {
    settle();
    std::string text;
    for (const ListedRule& rule : seen_.rules) {
      if (rule.family == Family::ipv4) text += to_string(rule) + "\n";
    }
    return text;
  };
  ip("rule add pref 5 from 10.0.0.0/8 iif a lookup 1000\nrule add pref 5 not fwmark 1 prohibit\n"
     "rule add pref 4 to 10.1.0.0/16 goto 32766\nrule add pref 5 blackhole\n"
     "rule add pref 6 lookup main suppress_prefixlength 0\n"
     "rule delete pref 5 blackhole\nrule delete pref 32767");
  const std::string expected =
      "0: from all lookup local\n4: from all to 10.1.0.0/16 goto 32766\n"
      "5: from 10.0.0.0/8 iif a lookup 1000\n5: not from all fwmark 0x1 prohibit\n"
      "6: from all lookup main suppress_prefixlength 0\n32766: from all lookup main\n";
  EXPECT_EQ(listed(), expected);
  restart_mirror();
  EXPECT_EQ(listed(), expected);
}

TEST_F(MirrorTest, AssemblesIpv6MultipathFromPieces) {
  ip("route add fd00::/8 via 2001:db8:b::2\nroute append fd00::/8 via 2001:db8:a::2");
  EXPECT_EQ(route("fd00::/8"), "a via 2001:db8:a::2, b via 2001:db8:b::2 metric 1024");
  ip("route delete fd00::/8 via 2001:db8:b::2");
  EXPECT_EQ(route("fd00::/8"), "a via 2001:db8:a::2 metric 1024");
  ip("route replace fd00::/8 nexthop via 2001:db8:b::3 nexthop via 2001:db8:b::4 weight 2");
  EXPECT_EQ(route("fd00::/8"), "b via 2001:db8:b::3, b via 2001:db8:b::4 weight 2 metric 1024");
  ip("route delete fd00::/8");
  EXPECT_EQ(route("fd00::/8"), "none");
}

TEST_F(MirrorTest, NoticesWhatTheKernelDoesInSilence) {
  ip("route add 10.1.0.0/16 via 192.0.2.2\n"
     "route add 10.2.0.0/16 nexthop via 192.0.2.2 nexthop via 198.51.100.2\n"
     "route add fd00::/8 nexthop via fe80::1 dev a nexthop via fe80::1 dev b\nlink set dev a down");
  EXPECT_EQ(route("10.1.0.0/16"), "none");
  EXPECT_EQ(route("10.2.0.0/16"), "b via 198.51.100.2");
  EXPECT_EQ(route("fd00::/8"), "b via fe80::1 metric 1024");
  ip("link set dev a up");
  EXPECT_EQ(route("10.2.0.0/16"), "a via 192.0.2.2, b via 198.51.100.2");
  ip("route add 10.3.0.0/16 via 198.51.100.2\naddress delete 198.51.100.1/24 dev b");
  EXPECT_EQ(route("10.3.0.0/16"), "none");
  EXPECT_EQ(route("10.2.0.0/16"), "a via 192.0.2.2");
}

class NexthopTest : public NamespaceTest, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(CompatMode, NexthopTest, testing::Values(0, 1));

TEST_P(NexthopTest, FollowsObjectsAndGroups) {
  set_sysctl("ipv4/nexthop_compat_mode", GetParam());
  links_->set_carrier(a_, true);
  links_->set_carrier(b_, true);
  ip("nexthop add id 1 via 192.0.2.2 dev a\nnexthop add id 2 via fe80::2 dev b\n"
     "nexthop add id 3 group 1,4/2\nnexthop add id 4 blackhole\n"
     "route add 10.1.0.0/16 nhid 1\nroute add 10.3.0.0/16 nhid 3\nroute add 10.4.0.0/16 nhid 4\n"
     "route add fd00::/8 nhid 2");
  EXPECT_EQ(route("10.3.0.0/16"), "a via 192.0.2.2 weight 4, b via fe80::2");
  EXPECT_EQ(route("10.4.0.0/16"), "blackhole");
  ip("nexthop replace id 2 via fe80::3 dev b\nnexthop replace id 4 via 192.0.2.4 dev a");
  EXPECT_EQ(route("10.3.0.0/16"), "a via 192.0.2.2 weight 4, b via fe80::3");
  EXPECT_EQ(route("10.4.0.0/16"), "a via 192.0.2.4");
  EXPECT_EQ(route("fd00::/8"), "b via fe80::3 metric 1024");
  EXPECT_TRUE(seen_.withdrawn.empty());
  ip("nexthop delete id 1");
  EXPECT_EQ(route("10.1.0.0/16"), "none");
  EXPECT_EQ(route("10.3.0.0/16"), "b via fe80::3");
  links_->set_carrier(b_, false);
  for (const Instant end = Clock::now() + 5s;
       Clock::now() < end && route("10.3.0.0/16") != "none";) {
  }
  EXPECT_EQ(route("10.3.0.0/16"), "none");
  EXPECT_EQ(route("fd00::/8"), "none");
}

TEST_F(MirrorTest, RecoversFromAnOverflowWithoutWithdrawingWhatExists) {
  constexpr uint32_t count = 2000;
  const Route onward{.hops = {{a_}}};
  for (uint32_t i = 0; i < count; ++i) links_->add_route(7, numbered(Family::ipv6, i), onward);
  restart_mirror(4096);
  for (uint32_t i = 0; i < count; ++i) links_->add_route(7, numbered(Family::ipv4, i), onward);
  ip("address add 10.9.0.1/16 dev b\nlink set dev b mtu 1400");
  // Deleting under a dump makes the kernel skip routes that are still there.
  for (uint32_t i = 0; i < count; i += 10) {
    links_->remove_route(7, numbered(Family::ipv6, i), onward);
    mirror_->process(Clock::now());
  }
  settle();
  EXPECT_GT(mirror_->statistics().overflows, 0U);
  EXPECT_EQ(seen_.withdrawn.size(), count / 10);
  for (uint32_t i = 0; i < count; ++i) {
    ASSERT_TRUE(seen_.routes.contains({7, numbered(Family::ipv4, i)})) << i;
    ASSERT_EQ(seen_.routes.contains({7, numbered(Family::ipv6, i)}), i % 10 != 0) << i;
  }
  EXPECT_TRUE(seen_.addresses.contains({b_, prefix("10.9.0.1/16")}));
  EXPECT_EQ(seen_.links[b_].mtu, 1400U);
}

TEST_F(MirrorTest, TakesALargeTableInSmallSteps) {
  constexpr uint32_t count = 100000;
  const size_t before = seen_.routes.size();
  for (uint32_t i = 0; i < count; ++i)
    links_->add_route(7, numbered(Family::ipv4, i), {.hops = {{a_}}});
  const Instant deadline = Clock::now() + 120s;
  while (seen_.routes.size() < before + count && Clock::now() < deadline) {
    const size_t reported = seen_.route_reports;
    mirror_->process(Clock::now());
    ASSERT_LE(seen_.route_reports - reported, 512U);
  }
  EXPECT_EQ(seen_.routes.size(), before + count);
}

TEST_F(MirrorTest, AgreesWithAFreshDumpAfterRandomChanges) {
  std::mt19937 random(1);
  const auto pick = [&](std::initializer_list<const char*> words) {
    return words.begin()[random() % words.size()];
  };
  for (int round = 0; round < 60; ++round) {
    std::string lines;
    for (int i = 0; i < 10; ++i) {
      const char* verb = pick({"add", "append", "prepend", "replace", "delete", "delete"});
      lines +=
          fmt::format("route {} {} metric {} {}\n", verb, "10.0.0.0/8", pick({"1", "2"}),
                      pick({"", "dev a", "via 192.0.2.2", "via 192.0.2.2 mtu 1300", "dev b proto 9",
                            "nexthop via 192.0.2.3 nexthop via 198.51.100.3 weight 2"}));
      lines += fmt::format("route {} {} metric {} {}\n", verb, "fd00::/8", pick({"1", "2"}),
                           pick({"via fe80::1 dev a", "via fe80::1 dev b", "via fe80::2 dev a", "",
                                 "nexthop via fe80::3 dev a nexthop via fe80::4 dev b"}));
    }
    ip(lines, true);
    settle();
    Recorder fresh;
    Mirror second(fresh);
    settle(second);
    ASSERT_TRUE(fresh.routes == seen_.routes) << "round " << round << ":\n" << lines;
  }
}

TEST_F(MirrorTest, SeesGroupsWhetherOrNotTheHostReportsThem) {
  Instant now = Clock::now() + 1h;
  mirror_->watch(a_);
  mirror_->advance(now);
  const std::set<Membership> always = seen_.memberships;
  EXPECT_TRUE(always.contains({a_, address("ff02::1")}));
  EXPECT_FALSE(always.contains({a_, address("ff01::1")}));
  for (const char* text : {"224.0.0.18", "239.1.2.3", "ff02::12", "ff3e::8000:1"}) {
    {
      const FileDescriptor watched = join(a_, address(text));
      const FileDescriptor unwatched = join(b_, address(text));
      mirror_->advance(now += 90ms);
      EXPECT_TRUE(seen_.memberships.contains({a_, address(text)})) << text;
      EXPECT_EQ(seen_.memberships.size(), always.size() + 1);
    }
    mirror_->memberships_may_have_changed();
    mirror_->advance(now += 10ms);
    EXPECT_TRUE(seen_.memberships == always) << text;
  }
}

}  // namespace
}  // namespace ipoib::kernel
