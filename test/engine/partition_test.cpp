// The partition of an interface that has no `pkey`.
#include "control/engine.hpp"
#include "engine/site_test.hpp"

namespace ipoib {
namespace {

class AutomaticPkey : public SiteTest {
 protected:
  static constexpr Pkey cluster{5};

  // soft0 has `cluster` at index 0, as OpenSM's indx0 flag puts it. Host 0 is in that partition.
  Site& started(bool default_has_group, bool cluster_has_group = true) {
    Site& site = build();
    site.fabric.add_partition({.has_broadcast_group = default_has_group});
    site.fabric.move_pkey(0, default_pkey);
    site.fabric.add_partition({.pkey = cluster, .has_broadcast_group = cluster_has_group});
    EXPECT_TRUE(site.fabric.port_status(0).pkeys[0].same_partition(cluster));
    site.add_host({.pkey = cluster});
    site.start_gateway();
    site.run(10s);
    return site;
  }

  static void reload_without_pkey(Site& site, const std::string& more = "") {
    std::string file = site.configuration();
    const std::string_view line = "pkey = 0x7fff\n";
    site.reload(file.erase(file.find(line), line.size()) + more);
    site.run(10s);
  }

  static std::string other_interface(std::string_view device, Pkey pkey) {
    return fmt::format("[[infiniband]]\nname = 'other'\ndevice = '{}'\npkey = {}\nhost = false\n",
                       device, pkey);
  }

  static const IpoibInterface& named(Site& site, std::string_view name = "fabric0") {
    return *site.engine().topology().find(name)->ipoib;
  }
};

TEST_F(AutomaticPkey, IsTheDefaultOneWhereThatHasABroadcastGroup) {
  Site& site = started(true);
  reload_without_pkey(site);
  EXPECT_TRUE(site.is_up());
  EXPECT_EQ(named(site).pkey(), default_pkey);
}

TEST_F(AutomaticPkey, IsOtherwiseTheOneAtIndexZeroButAGivenOneNeverMoves) {
  Site& site = started(false);
  EXPECT_FALSE(site.is_up());
  EXPECT_EQ(named(site).pkey(), default_pkey);
  reload_without_pkey(site);
  EXPECT_TRUE(site.talks_with(0));
  EXPECT_TRUE(contains(site.report("status"), R"("pkey":"0x0005")"));

  site.fabric.restart_sm();
  reload_without_pkey(site);
  EXPECT_TRUE(site.talks_with(0));
  EXPECT_EQ(site.logged("moving from partition"), 1U);

  site.reload(site.configuration());
  site.run(1s);
  EXPECT_EQ(named(site).pkey(), default_pkey);
  EXPECT_FALSE(site.reaches(0));
}

TEST_F(AutomaticPkey, GoesToWhicheverHasAGroupAndNowhereIfNeitherHas) {
  Site& site = started(false, false);
  reload_without_pkey(site);
  EXPECT_EQ(site.logged("moving from partition"), 0U);
  site.fabric.add_partition({.pkey = cluster});
  site.run(5s);
  EXPECT_TRUE(site.talks_with(0));
  site.fabric.add_partition({});
  site.fabric.add_partition({.pkey = cluster, .has_broadcast_group = false});
  site.run(10s);
  EXPECT_TRUE(site.is_up());
  EXPECT_EQ(named(site).pkey(), default_pkey);
}

TEST_F(AutomaticPkey, LeavesThePartitionToAnInterfaceThatNamesIt) {
  Site& site = started(false);
  reload_without_pkey(site);
  ASSERT_EQ(named(site).pkey(), cluster);
  reload_without_pkey(site, other_interface("soft0", cluster));
  EXPECT_EQ(named(site).pkey(), default_pkey);
  EXPECT_TRUE(site.is_up("other"));
  EXPECT_TRUE(named(site).is_isolated_from(named(site, "other")));
}

TEST_F(AutomaticPkey, IsolationFollowsThePartitionInUse) {
  Site& site = started(false);
  site.reload(site.configuration() + other_interface("soft1", default_pkey));
  EXPECT_FALSE(named(site).is_isolated_from(named(site, "other")));
  reload_without_pkey(site, other_interface("soft1", default_pkey));
  ASSERT_EQ(named(site).pkey(), cluster);
  EXPECT_TRUE(named(site).is_isolated_from(named(site, "other")));
  EXPECT_TRUE(named(site, "other").is_isolated_from(named(site)));
}

}  // namespace
}  // namespace ipoib
