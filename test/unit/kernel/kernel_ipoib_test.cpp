#include "linux/kernel_ipoib.hpp"

#include <net/if.h>

#include "linux/pass.hpp"
#include "namespace_test.hpp"

namespace ipoib::kernel {
namespace {

// `a` is the host interface, and the TAP `ib0` is reported as a kernel IPoIB interface on its port.
class BesideKernelIpoib : public NamespaceTest {
 protected:
  static constexpr Guid port{0x0002'c903'00a0'0020};

  void SetUp() override {
    NamespaceTest::SetUp();
    if (IsSkipped()) return;
    ib0 = add_tap("ib0");
    ip("address add 192.0.2.9/24 dev ib0\naddress add 2001:db8:a::9/64 dev ib0 nodad\n"
       "address add fe80::202:c903:a0:20/64 dev ib0 nodad");
  }

  void start(Pkey pkey = {0x7fff}) {
    settle();
    subject.set_engine_links({{a_, port, pkey}});
    for (auto [ifindex, link] : seen_.links) {
      if (ifindex == ib0) link.ipoib = IpoibLink{port, {0xffff}};
      subject.on_link(link);
    }
    for (const auto& [ifindex, own] : seen_.addresses) subject.on_address(ifindex, own, true);
    subject.take_news();
    mend({.links = {{"a", {.is_shared = true}}}, .ipoib = {{"a", {0, port, pkey}}}});
  }

  // As by a new process, which remembers nothing.
  static void mend(const Wanted& wanted) {
    Claims claims;
    Pass pass{wanted, claims};
    pass.inventory.at("ib0").link.ipoib = IpoibLink{port, {0xffff}};
    mend_kernel_ipoib(pass);
    mend_subnet_rules(pass);
    mend_routes(pass);
    EXPECT_EQ(pass.faults, std::vector<std::string>());
  }

  static std::string way_to(const std::string& query) {
    return output_of("ip -o route get " + query + " | sed 's/.* dev //; s/ .*//' | tr -d '\\n'");
  }
  // With no source and no protocol. `ip route get` gives IPv4 one, but a gateway's lookup has none.
  static std::string rdma_way_to(const std::string& to) {
    if (!address(to).is_v4()) return way_to(to);
    ip("route replace 10.9.9.9 via " + to);
    std::string way = way_to("10.9.9.9");
    ip("route del 10.9.9.9");
    return way;
  }
  static std::string state() {
    return sysctl("ipv4/conf/ib0/arp_ignore") + sysctl("ipv4/conf/ib0/arp_announce") +
           output_of("for v in -4 -6; do ip $v rule; ip $v route show table all | sort; done");
  }

  int ib0 = 0;
  KernelIpoib subject;
};

TEST_F(BesideKernelIpoib, OnlyRdmaAndItsOwnAddressUseItWhicheverCameFirst) {
  set_sysctl("ipv4/ip_forward", 1);
  set_sysctl("ipv6/conf/all/forwarding", 1);
  ip("route add 192.0.2.128/25 dev b\nroute add 2001:db8:a::80/121 dev b");
  for (const char* reorder : {"",
                              "address del 192.0.2.1/24 dev a\naddress add 192.0.2.1/24 dev a\n"
                              "address del 2001:db8:a::1/64 dev a\n"
                              "address add 2001:db8:a::1/64 dev a nodad"}) {
    ip(reorder);
    start();
    for (const auto& [near, far] : {std::pair<std::string, std::string>{"192.0.2.", "198.51.100."},
                                    {"2001:db8:a::", "2001:db8:b::"}}) {
      SCOPED_TRACE(near + reorder);
      EXPECT_EQ(rdma_way_to(near + "2"), "ib0");
      EXPECT_EQ(way_to(fmt::format("{0}2 from {0}9 ipproto tcp", near)), "ib0");
      EXPECT_EQ(way_to(near + "2 ipproto tcp"), "a");
      EXPECT_EQ(way_to(fmt::format("{0}2 from {0}1", near)), "a");
      EXPECT_EQ(way_to(fmt::format("{}2 from {}2 iif b", near, far)), "a");
    }
    EXPECT_EQ(way_to("192.0.2.130"), "b");
    EXPECT_EQ(way_to("2001:db8:a::82"), "b");
  }
}

TEST_F(BesideKernelIpoib, TheEngineTakesItsRoutesIntoOurSubnets) {
  start();
  const auto way = [&](const char* to, const Hop& hop) {
    return subject.engine_hop(prefix(to), hop).ifindex;
  };
  EXPECT_EQ(way("192.0.2.0/24", {ib0}), a_);
  EXPECT_EQ(way("2001:db8:a::/64", {ib0}), a_);
  EXPECT_EQ(way("10.0.0.0/8", {ib0, address("192.0.2.2")}), a_);
  EXPECT_EQ(way("192.0.0.0/16", {ib0}), ib0);
  EXPECT_EQ(way("10.0.0.0/8", {ib0, address("203.0.113.2")}), ib0);
  EXPECT_EQ(way("192.0.2.0/25", {b_}), b_);
  subject.on_address(a_, prefix("192.0.2.1/24"), false);
  EXPECT_TRUE(subject.take_news().hops_changed);
  ip("address del 192.0.2.1/24 dev a");
  start();
  EXPECT_EQ(way("192.0.2.0/24", {ib0}), ib0);
  EXPECT_EQ(output_of("ip rule | grep 192"), "");
}

TEST_F(BesideKernelIpoib, EverythingIsUndone) {
  const std::string before = state();
  start();
  EXPECT_EQ(state().substr(0, 2), "12");
  EXPECT_EQ(output_of("ip -o address show ib0 | grep -o 'fe80[^ ]*'"), "fe80::2:c903:a0:20/64\n");
  start();
  mend({});
  EXPECT_EQ(state(), before);
}

TEST_F(BesideKernelIpoib, WhatNeedsNoChangeIsLeft) {
  set_sysctl("ipv4/conf/ib0/arp_ignore", 2);
  start({0x0002});
  EXPECT_EQ(state().substr(0, 2), "22");
  EXPECT_EQ(sysctl("ipv4/conf/b/arp_announce"), "0");
  EXPECT_EQ(output_of("ip -o address show ib0 | grep -o 'fe80[^ ]*'"), "fe80::202:c903:a0:20/64\n");
}

TEST_F(BesideKernelIpoib, RulesThatAKilledProcessLeftAreReplaced) {
  const std::string before = state();
  links_->add_rule({.to = prefix("192.0.2.0/24"), .table = 7});
  ip("route add 192.0.2.0/24 dev b table 7");
  start();
  EXPECT_EQ(rdma_way_to("192.0.2.2"), "ib0");
  ip("route flush table 7");
  mend({});
  EXPECT_EQ(state(), before);
}

}  // namespace
}  // namespace ipoib::kernel
