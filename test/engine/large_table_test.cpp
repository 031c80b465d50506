// Work that grows with the routes is done in slices, and only for the routes that a change touches.
#include <fmt/core.h>

#include "control/engine.hpp"
#include "engine/site_test.hpp"

namespace ipoib {
namespace {

class LargeTable : public SiteTest, protected Vrf::Observer {
 protected:
  static constexpr uint32_t count = 3 * NextHopGroups::slice;

  void SetUp() override {
    SiteTest::SetUp();
    std::string more;
    for (const int number : {1, 2, 3}) {
      more += fmt::format(
          "[[ethernet]]\nname = 'eth{0}'\ndevice = '{1}'\nvlan = {0}\nhost = false\nvrf = 'red'\n",
          number, EthernetPeers::device);
    }
    running_ = &running({.more = more});
    red().add_observer(*this);
  }
  void TearDown() override {
    red().remove_observer(*this);
    SiteTest::TearDown();
  }
  void on_best_route(const IpPrefix& /*prefix*/, const Route* /*best*/) override { ++changes_; }

  Topology& topology() const { return running_->engine().topology(); }
  NextHopGroups& groups() const { return topology().next_hop_groups(); }
  Vrf& red() const { return topology().vrf("red"); }
  RouteHop by(std::string_view name, uint32_t router = 0) const {
    return {topology().find(name)->interface, ip("10.9.0.1").plus(router)};
  }
  std::bitset<max_interfaces> only(std::string_view name) const {
    return std::bitset<max_interfaces>().set(topology().find(name)->id);
  }
  static IpPrefix nth(uint32_t i) { return IpPrefix::host(ip("11.0.0.0").plus(i)); }
  void add(const IpPrefix& prefix, const std::vector<RouteHop>& hops) const {
    red().set(prefix, {.source = RouteSource::kernel, .via = groups().get(hops)});
  }

  Site* running_ = nullptr;
  size_t changes_ = 0;
};

TEST_F(LargeTable, AnInterfaceLeavesItsRoutesInSlicesAndTouchesNoOthers) {
  for (uint32_t i = 0; i < count; ++i) {
    add(nth(i), {by("eth1")});
    add(nth(count + i), {by("eth1"), by("eth2")});
    add(nth((2 * count) + i), {by("eth2")});
  }
  changes_ = 0;
  groups().withdraw(only("eth3"));
  EXPECT_FALSE(groups().is_withdrawing());

  groups().withdraw(only("eth1"));
  add(nth(3 * count), {by("eth1")});
  EXPECT_FALSE(red().routes().contains(nth(3 * count)));
  changes_ = 0;
  for (size_t steps = 1; groups().is_withdrawing(); ++steps) {
    ASSERT_TRUE(groups().has_work());
    groups().advance(running_->now());
    ASSERT_LE(changes_, steps * NextHopGroups::slice);
    ASSERT_LT(steps, 10U);
  }
  EXPECT_EQ(changes_, 2 * count);
  EXPECT_EQ(red().routes().size(), 2 * count);
  const FibEntry by_the_other = groups().get({by("eth2")})->target();
  for (uint32_t i = 0; i < 3 * count; ++i) {
    ASSERT_EQ(red().domain().lookup(nth(i).address), i < count ? FibEntry() : by_the_other) << i;
  }

  // The next holder of its ID may have routes.
  groups().forget(only("eth1") | only("eth3"));
  add(nth(0), {by("eth1")});
  EXPECT_TRUE(red().routes().contains(nth(0)));
}

TEST_F(LargeTable, AVrfIsClearedInSlices) {
  for (uint32_t i = 0; i < count; ++i) add(nth(i), {by("eth1")});
  EXPECT_TRUE(red().clear_some());
  EXPECT_EQ(red().routes().size(), count - NextHopGroups::slice);
  EXPECT_TRUE(red().clear_some());
  EXPECT_FALSE(red().clear_some());
  EXPECT_EQ(red().domain().lookup(nth(count - 1).address), FibEntry());
  EXPECT_FALSE(by("eth1").interface->next_hops().is_pinned(*by("eth1").router));
}

TEST_F(LargeTable, ManyEcmpGroupsLoseADeadRouterInSlices) {
  for (uint32_t i = 0; i < count; ++i) add(nth(i), {by("eth1"), by("eth2", i)});
  const Tables& tables = running_->engine().context().tables();
  const auto still_using_it = [&] {
    return size_t(std::ranges::count_if(red().routes(), [&](const auto& entry) {
      const uint32_t first = tables.ecmp_groups[entry.second[0].target().index()].neighbours[0];
      return tables.neighbours[first].interface == by("eth1").interface->id();
    }));
  };
  ASSERT_EQ(still_using_it(), count);
  by("eth1").interface->next_hops().fail(*by("eth1").router, Drop::neighbour_unreachable);
  groups().rebalance();
  EXPECT_EQ(still_using_it(), count - NextHopGroups::slice);
  for (int steps = 0; steps < 10 && groups().has_work(); ++steps) groups().advance(running_->now());
  EXPECT_EQ(still_using_it(), 0U);
}

}  // namespace
}  // namespace ipoib
