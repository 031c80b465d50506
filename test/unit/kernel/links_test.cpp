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
  links_->remove_route(1000, prefix("10.0.0.0/8"), four);
  links_->remove_route(main_table, prefix("::/0"), six);
  EXPECT_EQ(route("10.0.0.0/8", 1000), "none");
  EXPECT_EQ(route("::/0"), "none");
}

TEST_F(LinksTest, ReplacesARouteInOneStepAndRemovesOnlyItsOwn) {
  EXPECT_TRUE(links_->add_route(main_table, prefix("10.0.0.0/8"), via("192.0.2.2")));
  links_->replace_route(main_table, prefix("10.0.0.0/8"), via("192.0.2.3"));
  EXPECT_EQ(route("10.0.0.0/8"), "a via 192.0.2.3");
  ip("route add default via 192.0.2.9");
  EXPECT_FALSE(links_->add_route(main_table, prefix("0.0.0.0/0"), via("192.0.2.9")));
  links_->remove_route(main_table, prefix("0.0.0.0/0"), via("192.0.2.9"));
  EXPECT_EQ(route("0.0.0.0/0"), "a via 192.0.2.9");
  EXPECT_TRUE(seen_.withdrawn.empty());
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
    links_->set_mtu(a_, 4092);
    links_->turn_off_ipv6_autoconfiguration(a_);
    settle();
  }).join();
  EXPECT_EQ(sysctl("ipv6/conf/a/accept_ra"), "0");
  EXPECT_EQ(seen_.links[a_].mtu, 4092U);
  EXPECT_TRUE(seen_.memberships.contains({a_, address("224.0.0.1")}));
}

}  // namespace
}  // namespace ipoib::kernel
