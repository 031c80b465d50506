#include <net/if.h>
#include <sched.h>
#include <sys/socket.h>

#include <linux/if.h>
#include <linux/rtnetlink.h>

#include <thread>

#include "base/error.hpp"
#include "namespace_test.hpp"

namespace ipoib::kernel {
namespace {

using LinksTest = NamespaceTest;

uint32_t flags_of(int ifindex) {
  uint32_t flags = 0;
  Netlink().require(Request(RTM_GETLINK, 0, ifinfomsg{.ifi_index = ifindex}), "read a link",
                    [&](const Message& reply) { flags = reply.header<ifinfomsg>()->ifi_flags; });
  return flags & (IFF_UP | IFF_NOARP | IFF_LOWER_UP);
}

std::string refusal(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

Route via(std::string_view gateway) { return {.hops = {{.gateway = address(gateway)}}}; }

TEST_F(LinksTest, PreparesAnInterfaceThatMakesUpNoAddress) {
  const int c = add_tap("c");
  EXPECT_EQ(flags_of(c), IFF_UP | IFF_NOARP);
  EXPECT_EQ(sysctl("ipv6/conf/c/accept_ra"), "0");
  EXPECT_EQ(sysctl("ipv6/conf/c/addr_gen_mode"), "1");
  links_->set_carrier(c, true);
  links_->set_mtu(c, 65520);
  EXPECT_EQ(flags_of(c), IFF_UP | IFF_NOARP | IFF_LOWER_UP);
  settle();
  EXPECT_EQ(seen_.links[c], (Link{.ifindex = c, .up = true, .mtu = 65520, .name = "c"}));
  for (const auto& [ifindex, owned] : seen_.addresses) EXPECT_NE(ifindex, c) << to_string(owned);
}

TEST_F(LinksTest, PreparesAnInterfaceTooSmallForIpv6) {
  links_->prepare(a_, {.mtu = 1020});
  EXPECT_EQ(route("192.0.2.0/24"), "a");
  EXPECT_EQ(seen_.links[a_].mtu, 1020U);
}

TEST_F(LinksTest, AddressesAreUsableWithoutCarrier) {
  EXPECT_EQ(route("192.0.2.1/32", local_table), "local a");
  EXPECT_EQ(route("2001:db8:a::1/128", local_table), "local a");
  links_->add_address(a_, prefix("192.0.2.1/24"));
  links_->add_address(a_, prefix("192.0.2.7/24"));
  for (int twice = 0; twice < 2; ++twice) {
    links_->remove_address(a_, prefix("192.0.2.1/24"));
    links_->remove_address(a_, prefix("2001:db8:a::1/64"));
  }
  EXPECT_EQ(route("192.0.2.1/32", local_table), "none");
  EXPECT_EQ(route("2001:db8:a::1/128", local_table), "none");
  EXPECT_EQ(route("192.0.2.7/32", local_table), "local a");
}

TEST_F(LinksTest, InstallsAndRemovesRoutesWithoutCarrier) {
  const Route four{.metric = 7,
                   .hops = {{0, address("192.0.2.2"), 3}, {b_, address("2001:db8:b::2")}}};
  const Route six{.hops = {{0, address("2001:db8:a::2")}, {0, address("2001:db8:b::2"), 256}}};
  links_->add_route(1000, prefix("10.0.0.0/8"), four);
  links_->add_route(main_table, prefix("::/0"), six);
  links_->add_route(main_table, prefix("10.1.2.3/16"), {.hops = {{b_}}});
  EXPECT_EQ(route("10.0.0.0/8", 1000), "a via 192.0.2.2 weight 3, b via 2001:db8:b::2 metric 7");
  EXPECT_EQ(route("::/0"), "a via 2001:db8:a::2, b via 2001:db8:b::2 weight 256 metric 1024");
  EXPECT_EQ(route("10.1.0.0/16"), "b");
  links_->remove_route(1000, prefix("10.0.0.0/8"), 7);
  links_->remove_route(main_table, prefix("::/0"));
  EXPECT_EQ(route("10.0.0.0/8", 1000), "none");
  EXPECT_EQ(route("::/0"), "none");
}

TEST_F(LinksTest, ReplacesItsOwnRouteInOneStepAndNobodyElses) {
  links_->add_route(main_table, prefix("10.0.0.0/8"), via("192.0.2.2"));
  links_->add_route(main_table, prefix("10.0.0.0/8"), via("192.0.2.3"));
  EXPECT_EQ(route("10.0.0.0/8"), "a via 192.0.2.3");
  ip("route add default via 192.0.2.9");
  EXPECT_TRUE(refusal([&] {
                links_->add_route(main_table, prefix("0.0.0.0/0"), via("192.0.2.9"));
              }).starts_with("the host already has a route to 0.0.0.0/0"));
  EXPECT_EQ(route("0.0.0.0/0"), "a via 192.0.2.9");
  EXPECT_TRUE(seen_.withdrawn.empty());
}

TEST_F(LinksTest, RemovesWhatItMadeOrAKilledRunLeft) {
  ip("route add blackhole 10.1.0.0/16\nroute add blackhole 10.2.0.0/16 proto 73");
  links_->add_route(main_table, prefix("10.2.0.0/16"), {.type = Route::Type::blackhole});
  links_->add_route(main_table, prefix("fd00::/8"), {.type = Route::Type::unreachable});
  EXPECT_EQ(route("fd00::/8"), "unreachable metric 1024");
  links_.reset();
  EXPECT_EQ(route("10.1.0.0/16"), "blackhole");
  EXPECT_EQ(route("10.2.0.0/16"), "none");
  EXPECT_EQ(route("fd00::/8"), "none");
}

TEST_F(LinksTest, ARefusalCarriesTheKernelsExplanation) {
  EXPECT_EQ(refusal([&] { links_->set_mtu(a_, 1000000); }),
            "cannot set MTU 1000000 on a: Invalid argument (mtu greater than device maximum)");
}

TEST_F(LinksTest, StaysInItsNamespaceWhenUsedFromAnother) {
  set_sysctl("ipv6/conf/a/accept_ra", 1);
  mirror_->watch(a_);
  std::thread([&] {
    ASSERT_EQ(unshare(CLONE_NEWNET), 0);
    links_->prepare(a_, {.mtu = 4092});
    settle();
  }).join();
  EXPECT_EQ(sysctl("ipv6/conf/a/accept_ra"), "0");
  EXPECT_EQ(seen_.links[a_].mtu, 4092U);
  EXPECT_TRUE(seen_.memberships.contains({a_, address("224.0.0.1")}));
}

TEST_F(LinksTest, MakesOrAdoptsVrfsAndRemovesOnlyItsOwn) {
  ip("link add theirs type vrf table 100", true);
  if (!refusal([&] { links_->index_of("theirs"); }).empty())
    GTEST_SKIP() << "no VRF in this kernel";
  const Vrf theirs = links_->add_vrf("theirs", 200);
  const Vrf ours = links_->add_vrf("ours", 100);
  EXPECT_EQ(theirs.table, 100U);
  EXPECT_EQ(ours.table, 101U);
  EXPECT_EQ(refusal([&] { links_->add_vrf("b", 300); }),
            "b exists and is not a VRF; choose another name");
  links_->prepare(a_, {.master = ours.ifindex});
  links_->add_route(ours.table, prefix("10.0.0.0/8"), via("192.0.2.2"));
  EXPECT_EQ(route("10.0.0.0/8", 101), "a via 192.0.2.2");
  EXPECT_EQ(route("192.0.2.1/32", 101), "local a");
  EXPECT_EQ(route("192.0.2.0/24"), "none");
  EXPECT_EQ(route("::/0", 100), "unreachable metric 4278198272");
  EXPECT_EQ(seen_.links[a_].master, ours.ifindex);

  const Vrf brief = links_->add_vrf("brief", 300);
  links_->remove_vrf(brief);
  EXPECT_EQ(route("0.0.0.0/0", 300), "none");
  EXPECT_FALSE(seen_.links.contains(brief.ifindex));

  links_.reset();
  EXPECT_EQ(route("::/0", 100), "none");
  EXPECT_EQ(route("192.0.2.0/24"), "a");
  EXPECT_TRUE(seen_.links.contains(theirs.ifindex));
  EXPECT_FALSE(seen_.links.contains(ours.ifindex));
}

}  // namespace
}  // namespace ipoib::kernel
