// Adapters that come late, and what they lose.
#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "control/engine.hpp"
#include "engine/site_test.hpp"

namespace ipoib {
namespace {

class LateAdapter : public SiteTest {
 protected:
  // The first port's GUID, which is another name for soft0.
  static constexpr std::string_view guid = "0x020050f700000001";

  Site& started_without_soft0(const Site::Options& options = {}) {
    Site& site = build(options);
    site.add_host();
    site.fabric.set_device_present(0, false);
    site.start_gateway();
    site.run(5s);
    return site;
  }

  static std::string partition_by_guid(Pkey pkey) {
    return fmt::format("[[infiniband]]\nname = 'other'\ndevice = '{}'\npkey = {}\nhost = false\n",
                       guid, pkey);
  }

  static const Interface& fabric0(Site& site) {
    return *site.engine().topology().find("fabric0")->interface;
  }
};

TEST_F(LateAdapter, IsNamedUntilItAppearsAndThenWorks) {
  Site& site = started_without_soft0({.workers = 2, .connected = true, .with_storage = true});
  EXPECT_TRUE(site.is_up("uplink0"));
  EXPECT_FALSE(site.is_up());
  const std::string_view cause = "waiting for the adapter (soft0 has vanished)";
  EXPECT_EQ(site.logged(cause), 1U);
  EXPECT_EQ(occurrences(site.report("status"), cause), 2U);
  EXPECT_TRUE(contains(site.report("status"), R"("guid":null)"));
  EXPECT_TRUE(contains(site.report("doctor"), cause));
  EXPECT_TRUE(contains(site.report("doctor"), "no_infiniband_port"));
  EXPECT_EQ(fabric0(site).addresses().size(), 2U) << "no link-local address yet";

  site.fabric.set_device_present(0, true);
  site.run(3s);
  EXPECT_TRUE(site.talks_with(0));
  EXPECT_TRUE(site.is_up("storage"));
  EXPECT_TRUE(site.engine().topology().find("fabric0")->ipoib->is_connected());
  const IpAddress link_local = link_local_address(site.fabric.port_status(0).gid.guid());
  EXPECT_TRUE(fabric0(site).addresses().contains({link_local, 64}));

  const std::vector<Qpn> qpns = site.fabric.qpns(0);
  site.reload(site.configuration());
  site.run(1s);
  EXPECT_EQ(site.fabric.qpns(0), qpns);
}

TEST_F(LateAdapter, AReloadKeepsWaitingForItButRefusesAnotherThatIsAbsent) {
  Site& site = started_without_soft0();
  site.fabric.set_device_present(1, false);
  const std::string second = "[[infiniband]]\nname = 'second'\nhost = false\npkey = 2\ndevice = ";
  EXPECT_THROW(site.reload(site.configuration() + second + "'soft1'"), Error);
  site.reload(site.configuration() + second + "'soft0'");
  site.fabric.add_partition({Pkey{2}});
  site.fabric.set_device_present(0, true);
  site.run(3s);
  EXPECT_TRUE(site.talks_with(0));
  EXPECT_TRUE(site.is_up("second"));
}

TEST_F(LateAdapter, AReloadCorrectsTheName) {
  Site& site = started_without_soft0();
  std::string corrected = site.configuration();
  site.reload(corrected.replace(corrected.find("soft0"), 5, "soft1"));
  site.run(3s);
  EXPECT_TRUE(site.talks_with(0));
  EXPECT_EQ(site.engine().topology().hca_ports().size(), 1U);
}

TEST_F(LateAdapter, TwoNamesForItBecomeOnePort) {
  Site& site = started_without_soft0({.more = partition_by_guid(Pkey{2})});
  site.fabric.add_partition({Pkey{2}});
  site.fabric.set_device_present(0, true);
  site.run(3s);
  EXPECT_TRUE(site.talks_with(0));
  EXPECT_TRUE(site.is_up("other"));
  EXPECT_EQ(site.engine().topology().hca_ports().size(), 1U);
}

TEST_F(LateAdapter, APartitionThatTurnsOutToBeGivenTwiceRunsOnce) {
  Site& site = started_without_soft0({.more = partition_by_guid(default_pkey)});
  site.fabric.set_device_present(0, true);
  site.run(3s);
  EXPECT_TRUE(site.talks_with(0));
  EXPECT_FALSE(site.is_up("other"));
  EXPECT_TRUE(contains(site.report("status"), "fabric0 and other are both partition"));
}

TEST_F(LateAdapter, TheBackupServesMeanwhileAndCanFailOverToIt) {
  Site& site = started_without_soft0({.fabric0_keys = "backup_device = 'soft1'\n"});
  EXPECT_TRUE(site.talks_with(0));
  const IpAddress link_local = fabric0(site).link_local();
  EXPECT_EQ(link_local, link_local_address(site.fabric.port_status(1).gid.guid()));
  site.fabric.set_device_present(0, true);
  site.run(3s);
  site.fabric.set_link(1, false);
  site.run(3s);
  EXPECT_EQ(fabric0(site).device(), "soft0/1");
  EXPECT_TRUE(site.talks_with(0));
  EXPECT_EQ(fabric0(site).link_local(), link_local);
}

class Losses : public SiteTest {
 protected:
  // While the gateway does not run. Returns how many the fabric could not deliver.
  static uint64_t flood(Site& site) {
    const uint64_t before = site.fabric.lost(soft::Loss::no_buffer);
    for (int i = 0; i < 200; ++i) {
      site.fabric.host_send(0, udp(site.address_of(0), Site::station()));
    }
    const uint64_t lost = site.fabric.lost(soft::Loss::no_buffer) - before;
    EXPECT_GT(lost, 0U);
    site.at_ethernet.clear();
    site.run(1s);
    EXPECT_EQ(site.at_ethernet.size() + lost, 200U);
    return lost;
  }

  static uint64_t sa_requests(Site& site) {
    return nlohmann::json::parse(site.report("status"))["infiniband_ports"][0]["sa_requests"];
  }
};

TEST_F(Losses, OverrunsAreCountedAndOutlastTheDeviceAndThePort) {
  Site& site = running();
  uint64_t lost = flood(site);
  EXPECT_EQ(site.dropped(Drop::receive_ring_full), lost);

  const uint64_t requests = sa_requests(site);
  site.fabric.set_device_present(0, false);
  site.run(1s);
  EXPECT_EQ(site.dropped(Drop::receive_ring_full), lost);
  EXPECT_GE(sa_requests(site), requests);
  site.fabric.set_device_present(0, true);
  site.run(5s);
  ASSERT_TRUE(site.talks_with(0));
  lost += flood(site);
  EXPECT_EQ(site.dropped(Drop::receive_ring_full), lost);

  const std::string all = site.configuration();
  site.reload(all.substr(0, all.find("[[infiniband]]")));
  EXPECT_EQ(site.dropped(Drop::receive_ring_full), lost);
  site.reload(all);
  site.run(1s);
  EXPECT_EQ(site.dropped(Drop::receive_ring_full), lost) << "none from before the port was opened";
}

TEST_F(Losses, OurOwnMulticastIsNone) {
  Site& site = build();
  site.add_host();
  site.start_gateway();
  site.run(5s);
  EXPECT_TRUE(site.reaches(0)) << "which takes a broadcast";
  EXPECT_EQ(site.report("drops"), "[]");
}

}  // namespace
}  // namespace ipoib
