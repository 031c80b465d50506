#include <fmt/core.h>

#include "engine/site_test.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

using Appliance = SiteTest;

std::string tenant(uint16_t number) {
  return fmt::format(
      "[[infiniband]]\nname = 'ib{0}'\ndevice = 'soft0'\npkey = {0:#x}\nvrf = 'v{0}'\nhost = "
      "false\n"
      "addresses = ['10.1.0.1/16']\n"
      "[[ethernet]]\nname = 'eth{0}'\ndevice = '{1}'\nvlan = {0}\nvrf = 'v{0}'\nhost = false\n"
      "addresses = ['198.51.100.1/24']\n",
      number, EthernetPeers::device);
}

TEST_F(Appliance, SixtyFourTenantsWithTheSameAddressesStayApart) {
  constexpr uint16_t first = 101;
  Site::Options options{.workers = 7, .full_size = true};
  for (uint16_t number = first; number < first + 64; ++number) {
    options.fabric.partitions.push_back({.pkey = {number}});
    options.more += tenant(number);
  }
  Site& site = build(options);
  const IpAddress host_address = ip("10.1.0.2");
  for (uint16_t number = first; number < first + 64; ++number) {
    site.add_host({.pkey = {number}, .ipv4 = IpPrefix{host_address, 16}});
  }
  site.start_gateway();
  site.run(1s);
  for (soft::HostIndex host = 0; host < 64; ++host) {
    site.ethernet.send(udp(Site::station(), host_address, 64, host), first + host);
    site.fabric.host_send(host, udp(host_address, Site::station(), 64, host));
  }
  site.run(100ms);
  ASSERT_EQ(site.at_hosts.size(), 64U);
  ASSERT_EQ(site.at_ethernet.size(), 64U);
  for (const auto& arrival : site.at_hosts)
    EXPECT_EQ(load<uint32_t>(&arrival.ip[28]), arrival.host);
  for (const auto& arrival : site.at_ethernet) {
    EXPECT_EQ(load<uint32_t>(&arrival.ip[28]) + first, arrival.vlan);
  }
}

TEST_F(Appliance, TheBackupPortTakesOverAndStays) {
  Site& site = running({.workers = 2, .connected = true, .more = "backup_device = 'soft1'\n"});
  const auto works_on = [&](std::string_view port) {
    site.run(300ms);
    return site.talks_with(0) && site.reaches(1, Family::ipv6, 9000) &&
           contains(site.report("status"), fmt::format(R"("device":"{}")", port));
  };
  site.fabric.set_link(0, false);
  EXPECT_TRUE(works_on("soft1/1"));
  site.fabric.set_link(0, true);
  site.run(10s);
  EXPECT_TRUE(works_on("soft1/1"));
  EXPECT_EQ(site.fabric.resources(0).qps, 0U);
  site.fabric.set_device_present(1, false);
  EXPECT_TRUE(works_on("soft0/1"));
}

TEST_F(Appliance, AReloadDisturbsOnlyWhatItChanges) {
  Site::Options options{.workers = 2};
  options.fabric.partitions.push_back({.pkey = {101}});
  Site& site = running(options);
  const std::vector<Qpn> qpns = site.fabric.qpns(0);
  const std::string routes = site.report("routes");
  for (int round = 0; round < 3; ++round) {
    site.ethernet.send(udp(Site::station(), site.address_of(0)));
    site.at_hosts.clear();
    site.reload(site.configuration() + tenant(101) +
                "[[route]]\nto = '203.0.113.0/24'\nvia = '10.1.0.3'\n");
    site.run(100ms);
    EXPECT_EQ(site.at_hosts.size(), 1U);
    EXPECT_TRUE(site.is_up("ib101"));
    EXPECT_TRUE(contains(site.report("routes"), "203.0.113.0/24"));
    site.reload(site.configuration());
    EXPECT_TRUE(site.talks_with(0));
  }
  EXPECT_EQ(site.fabric.qpns(0), qpns);
  EXPECT_EQ(site.report("routes"), routes);
}

}  // namespace
}  // namespace ipoib
