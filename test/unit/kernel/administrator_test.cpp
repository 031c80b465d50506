#include "linux/administrator.hpp"

#include <gmock/gmock.h>
#include <net/if.h>

#include "base/error.hpp"
#include "linux/leftovers.hpp"
#include "linux/tap.hpp"
#include "namespace_test.hpp"

namespace ipoib::kernel {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::ThrowsMessage;

class Administered : public NamespaceTest {
 protected:
  void SetUp() override {
    NamespaceTest::SetUp();
    wanted.links["up0"] = {.addresses = {prefix("203.0.113.1/24"), prefix("2001:db8:c::1/64")},
                           .mac = {{2, 0, 0, 0, 0, 1}},
                           .mtu = 1500,
                           .link_local = prefix("fe80::77/64")};
    wanted.routes = {by_up0("10.0.0.0/8", "203.0.113.2"),
                     by_up0("fd00::/8", "2001:db8:c::2"),
                     {.prefix = prefix("10.9.0.0/16"), .type = Route::Type::blackhole}};
  }

  static WantedRoute by_up0(const char* to, const char* gateway) {
    return {.prefix = prefix(to), .metric = 5, .hops = {{"up0", address(gateway)}}};
  }

  // As by a new process, which remembers nothing.
  void reconcile(const Scope& scope = {.is_everything = true}, const char* owner = "one") const {
    Administrator administrator(owner_named(owner));
    administrator.check(wanted, /*shares_taps=*/false);
    const std::unique_ptr<Pass> pass = administrator.begin(wanted, scope);
    Administrator::set_links_and_addresses(*pass);
    Administrator::set_routes(*pass);
    Administrator::remove_unwanted(*pass);
    EXPECT_THAT(pass->faults, IsEmpty());
  }

  std::vector<std::string> drift() const {
    std::vector<std::string> found;
    for (const Drift& one : find_drift(wanted, owner_named("one"))) found.push_back(one.evidence);
    return found;
  }

  static std::string state() {
    return output_of(
        "ip -br link; ip -o address | cut -d ' ' -f 2- | sort; ip route show table all | sort");
  }

  Wanted wanted;
};

TEST_F(Administered, WhatItMakesIsAdoptedAndThenAllUndone) {
  const std::string before = state();
  reconcile();
  const unsigned ifindex = if_nametoindex("up0");
  const std::string made = state();
  EXPECT_THAT(made, HasSubstr("10.0.0.0/8 via 203.0.113.2 dev up0 proto 73"));
  EXPECT_THAT(drift(), IsEmpty());
  reconcile();
  EXPECT_EQ(if_nametoindex("up0"), ifindex);
  EXPECT_EQ(state(), made);
  remove_leftovers("one");
  EXPECT_EQ(state(), before);
}

TEST_F(Administered, ItListsWhatDiffersAndMendsIt) {
  reconcile();
  const std::string made = state();
  ip("address del 203.0.113.1/24 dev up0\nlink set up0 mtu 1400\nroute del 10.9.0.0/16");
  EXPECT_THAT(
      drift(),
      ElementsAre("its MTU is 1400, not 1500", "it lacks the address 203.0.113.1/24",
                  "the route to 10.0.0.0/8 is missing", "the route to 10.9.0.0/16 is missing"));
  for (const char* change :
       {"", "link set up0 down", "link set up0 mtu 1200", "link set up0 arp on",
        "address flush up0", "link set up0 mtu 1200\nlink set up0 mtu 1500",
        "link set up0 address 02:00:00:00:00:09",
        "route replace 10.0.0.0/8 via 203.0.113.3 metric 5 proto 73", "link delete up0",
        "link set up0 down\nlink set up0 name other"}) {
    ip(change);
    reconcile();
    EXPECT_EQ(state(), made) << change;
    EXPECT_THAT(drift(), IsEmpty()) << change;
  }
}

TEST_F(Administered, WhatSettingALinkDownTakesIsNoDriftOfItsOwn) {
  reconcile();
  ip("link set up0 down");
  EXPECT_THAT(drift(), IsEmpty());
}

TEST_F(Administered, ANewAddressKeepsWhatOthersAdded) {
  reconcile();
  ip("address add 203.0.113.254/24 dev up0\nroute add 172.16.0.0/12 via 203.0.113.2\n"
     "route add fc00::/8 via 2001:db8:c::2");
  wanted.links["up0"].addresses = {prefix("203.0.113.9/24"), prefix("2001:db8:c::1/56")};
  reconcile();
  const std::string now = state();
  for (const char* kept : {"203.0.113.254/24", "203.0.113.9/24", "2001:db8:c::1/56",
                           "172.16.0.0/12 via", "10.0.0.0/8 via", "fc00::/8 via", "fd00::/8 via"}) {
    EXPECT_THAT(now, HasSubstr(kept));
  }
  EXPECT_THAT(now, Not(HasSubstr("203.0.113.1/24")));
}

TEST_F(Administered, ARepairBringsBackOnlyWhatTheFaultTook) {
  reconcile();
  ip("route del 10.9.0.0/16\nlink set up0 mtu 1400\nlink set up0 down\nlink set up0 up");
  reconcile({.losses = {{"up0", Loss::ipv6_and_routes}}});
  EXPECT_THAT(drift(),
              ElementsAre("its MTU is 1400, not 1500", "the route to 10.9.0.0/16 is missing"));
}

TEST_F(Administered, TheHostKeepsItsOwnRouteOfTheSameMetric) {
  ip("route add 10.0.0.0/8 via 192.0.2.2 metric 5");
  reconcile();
  EXPECT_THAT(drift(), IsEmpty());
  remove_leftovers("one");
  EXPECT_EQ(route("10.0.0.0/8"), "a via 192.0.2.2 metric 5");
}

TEST_F(Administered, ChangingARouteSparesThoseOfOthersBesideIt) {
  reconcile();
  ip("route prepend 10.0.0.0/8 via 203.0.113.7 metric 5\n"
     "route append fd00::/8 via 2001:db8:c::7 metric 5 proto static");
  EXPECT_THAT(drift(), IsEmpty());
  wanted.routes = {by_up0("10.0.0.0/8", "203.0.113.3"), by_up0("fd00::/8", "2001:db8:c::3")};
  reconcile();
  EXPECT_EQ(output_of("ip route show table all | grep -oE 'via [^ ]+' | sort | xargs"),
            "via 2001:db8:c::3 via 2001:db8:c::7 via 203.0.113.3 via 203.0.113.7\n");
}

TEST_F(Administered, ARouteMayReplaceTheSubnetOfAnInterfaceThatGoes) {
  wanted.links["v5"] = {
      .addresses = {prefix("10.5.0.1/24")}, .mac = {{2, 0, 0, 0, 0, 5}}, .mtu = 1500};
  reconcile();
  const FileDescriptor served = open_tap_queue("v5");
  wanted.links.erase("v5");
  wanted.routes = {{.prefix = prefix("10.5.0.0/24"), .hops = {{"up0", address("203.0.113.2")}}}};
  reconcile();
  EXPECT_EQ(route("10.5.0.0/24"), "other via 203.0.113.2");
}

TEST_F(Administered, ANewAddressOnASharedNicKeepsItsSubnet) {
  set_sysctl("ipv4/conf/all/promote_secondaries", 0);
  set_sysctl("ipv4/conf/b/promote_secondaries", 0);
  wanted = {.links = {{"b", {.is_shared = true, .addresses = {prefix("198.18.0.1/24")}}}}};
  reconcile();
  wanted.links["b"].addresses = {prefix("198.18.0.9/24")};
  reconcile();
  EXPECT_EQ(route("198.18.0.9/32", local_table), "local b");
  EXPECT_EQ(sysctl("ipv4/conf/b/promote_secondaries"), "0");
}

TEST_F(Administered, AHostInterfaceIsItsOwnersAndHearsNoRouters) {
  set_sysctl("ipv6/conf/default/addr_gen_mode", 1);
  reconcile();
  EXPECT_EQ(sysctl("ipv6/conf/up0/accept_ra"), "0");
  EXPECT_THAT(output_of("ip -d link show up0"), HasSubstr(" user "));
  set_sysctl("ipv6/conf/up0/disable_ipv6", 1);
  reconcile();
  EXPECT_THAT(drift(), IsEmpty());
  EXPECT_EQ(route("fd00::/8"), "other via 2001:db8:c::2 metric 5");
}

TEST_F(Administered, WhatAKilledRunLeftAndTheFileLacksGoes) {
  const std::string before = state();
  wanted.links["b"] = {.is_shared = true,
                       .addresses = {prefix("198.51.100.1/24"), prefix("198.18.0.1/24")}};
  reconcile();
  EXPECT_THAT(state(), HasSubstr("198.18.0.1/24"));
  wanted = {};
  reconcile();
  EXPECT_EQ(state(), before);
  EXPECT_THAT(output_of("ip link"), Not(HasSubstr("dpdk-ipoib")));
}

TEST_F(Administered, ItTakesNoInterfaceOfOthers) {
  reconcile();
  const FileDescriptor served = open_tap_queue("up0");
  const auto is_refused = ThrowsMessage<Error>(HasSubstr("exists already"));
  EXPECT_THAT([&] { reconcile({}, "another"); }, is_refused);
  const WantedLink link = wanted.links["up0"];
  wanted = {.links = {{"a", link}}};
  EXPECT_THAT([&] { reconcile(); }, is_refused);

  wanted = {.links = {{"up1", {.mac = link.mac, .mtu = 1500}}}};
  reconcile({.is_everything = true}, "another");
  remove_leftovers("another");
  EXPECT_EQ(if_nametoindex("up1"), 0U);
  EXPECT_EQ(route("10.9.0.0/16"), "blackhole");
  EXPECT_EQ(route("10.0.0.0/8"), "other via 203.0.113.2 metric 5");
}

TEST_F(Administered, ItMakesOrAdoptsVrfsAndRemovesOnlyItsOwn) {
  ip("link add theirs type vrf table 1001", true);
  if (if_nametoindex("theirs") == 0) GTEST_SKIP() << "no VRF in this kernel";
  wanted.vrfs = {"theirs", "ours"};
  wanted.links["up0"].vrf = "ours";
  for (WantedRoute& each : wanted.routes) each.vrf = "ours";
  reconcile();
  ip("link delete ours");
  reconcile({});
  EXPECT_EQ(route("10.0.0.0/8", 1002), "other via 203.0.113.2 metric 5");
  EXPECT_EQ(route("::/0", 1001), "unreachable metric 4278198272");
  remove_leftovers("one");
  EXPECT_EQ(route("::/0", 1001), "none");
  EXPECT_NE(if_nametoindex("theirs"), 0U);
  EXPECT_EQ(if_nametoindex("ours"), 0U);
}

TEST(Mark, IsReadBackAndNothingElseIs) {
  for (const Mark& mark :
       {Mark{Mark::Kind::made, Owner{0xab}, 7}, Mark{Mark::Kind::used, Owner{1}, 9, 2, 1}}) {
    EXPECT_EQ(Mark::parse(mark.name()), mark);
  }
  for (const char* name : {"", ".", "enp0s3", "dpdk-ipoib", "dpdk-ipoib.ab.7", "x.000000ab.7"}) {
    EXPECT_EQ(Mark::parse(name), std::nullopt) << name;
  }
  // The next release must find this one's interfaces.
  EXPECT_EQ(owner_named("a"), Owner{0xe40c292c});
}

}  // namespace
}  // namespace ipoib::kernel
