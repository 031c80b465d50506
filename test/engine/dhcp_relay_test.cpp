#include "engine/site_test.hpp"
#include "protocol/wire/dhcp.hpp"

namespace ipoib {
namespace {

// The magic cookie, and a client identifier in RFC 4361's form.
constexpr std::array<uint8_t, 15> client_options{99, 130, 83, 99, 61, 8, 255, 0,
                                                 0,  0,   1,  0,  3,  7, 255};
constexpr uint32_t fabric_gateway = 0x0a010001;

Packet request(DhcpHeader header) {
  header.operation = DhcpHeader::request;
  return DhcpMessage{header, client_options}.write(ip("0.0.0.0"), IpAddress::limited_broadcast(),
                                                   dhcp_server_port, 0);
}

Packet reply(DhcpHeader header, const IpAddress& server = Site::station()) {
  header.operation = DhcpHeader::reply;
  return DhcpMessage{header, client_options}.write(server, IpAddress::v4(header.relay_address),
                                                   dhcp_server_port, 0);
}

DhcpHeader header_of(const Packet& packet) {
  return load<DhcpHeader>(&packet.at(sizeof(Ipv4Header) + sizeof(UdpHeader)));
}

class DhcpRelay : public SiteTest {
 protected:
  Site& start(std::string_view interface = "fabric0", std::string_view server = "198.51.100.2") {
    Site& site = running({.with_storage = true,
                          .more = fmt::format("[[dhcp_relay]]\ninterface = '{}'\nservers = '{}'\n",
                                              interface, server)});
    site.at_ethernet.clear();
    site.at_hosts.clear();
    return site;
  }
};

TEST_F(DhcpRelay, PassesOnRequestsWithNoHardwareAddress) {
  Site& site = start();
  for (const uint8_t length : {0, 8}) {
    site.fabric.host_send(0, request({.hardware_type = 32, .hardware_length = length}));
    site.run(20ms);
    ASSERT_EQ(site.at_ethernet.size(), 1);
    const Packet relayed = std::exchange(site.at_ethernet, {})[0].ip;
    const DhcpMessage message = DhcpMessage::parse(relayed).value();
    EXPECT_EQ(destination_of(relayed), Site::station());
    EXPECT_EQ(message.header.relay_address, fabric_gateway);
    EXPECT_EQ(message.header.hops, 1);
    EXPECT_EQ(message.header.hardware_length, length);
    EXPECT_TRUE(std::ranges::equal(message.options, client_options));
  }
}

TEST_F(DhcpRelay, RepliesByBroadcastUntilTheClientHasAnAddress) {
  Site& site = start();
  site.ethernet.send(reply({.flags = DhcpHeader::broadcast, .relay_address = fabric_gateway}));
  site.run(20ms);
  EXPECT_EQ(std::exchange(site.at_hosts, {}).size(), 2);
  site.ethernet.send(
      reply({.client_address = site.address_of(1).to_v4(), .relay_address = fabric_gateway}));
  site.run(20ms);
  ASSERT_EQ(site.at_hosts.size(), 1);
  EXPECT_EQ(site.at_hosts[0].host, 1);
  EXPECT_TRUE(contains(site.report("services"), R"("replies":2)"));
}

TEST_F(DhcpRelay, RepliesToTheMacOfAnEthernetClient) {
  Site& site = start("uplink0", "10.1.0.2");
  site.ethernet.send(
      request({.hardware_type = 1, .hardware_length = 6, .hardware_address = {2, 7}}), 0,
      MacAddress::broadcast());
  site.run(20ms);
  ASSERT_EQ(site.at_hosts.size(), 1);
  DhcpHeader offer = header_of(site.at_hosts[0].ip);
  offer.offered_address = ip("198.51.100.77").to_v4();
  site.fabric.host_send(0, reply(offer, site.address_of(0)));
  site.run(20ms);
  ASSERT_EQ(site.at_ethernet.size(), 1);
  EXPECT_EQ(site.at_ethernet[0].to, (MacAddress{{2, 7}}));
  EXPECT_EQ(destination_of(site.at_ethernet[0].ip), ip("198.51.100.77"));
}

TEST_F(DhcpRelay, KeepsAnEarlierRelaysAddressAndEndsLoops) {
  Site& site = start();
  site.fabric.host_send(0, request({.hops = 16, .relay_address = 0x0a090001}));
  site.fabric.host_send(0, request({.hops = 17}));
  site.fabric.host_send(0, request({.relay_address = fabric_gateway}));
  site.run(20ms);
  ASSERT_EQ(site.at_ethernet.size(), 1);
  EXPECT_EQ(header_of(site.at_ethernet[0].ip).relay_address, 0x0a090001U);
  EXPECT_EQ(site.dropped(Drop::dhcp_loop), 2);
}

TEST_F(DhcpRelay, RefusesStrayAndDamagedMessages) {
  Site& site = start();
  site.ethernet.send(reply({.relay_address = fabric_gateway}, ip("198.51.100.3")));
  site.ethernet.send(reply({.relay_address = ip("10.2.0.1").to_v4()}));
  Packet damaged = reply({.relay_address = fabric_gateway});
  damaged.back() ^= 1;
  site.ethernet.send(damaged);
  site.run(20ms);
  EXPECT_TRUE(site.at_hosts.empty());
  EXPECT_EQ(site.dropped(Drop::dhcp_stray_reply), 2);
  EXPECT_EQ(site.dropped(Drop::bad_dhcp_message), 1);
}

TEST_F(DhcpRelay, DoesNotCrossPartitions) {
  Site& site = start("storage", "10.1.0.2");
  site.fabric.host_send(site.add_host({.pkey = Site::storage}), request({}));
  site.run(20ms);
  EXPECT_EQ(site.dropped(Drop::partition_isolation), 1);
}

TEST_F(DhcpRelay, KeepsToItsVrf) {
  Site& site = start();
  std::string text = site.configuration();
  text.insert(text.find("name = 'fabric0'"), "vrf = 'red'\n");
  site.reload(text +
              "[[ethernet]]\nname = 'tenant'\ndevice = 'net_ring_site'\nvlan = 7\nvrf = 'red'\n"
              "host = false\naddresses = '198.51.100.1/24'\n");
  site.run(5s);
  site.fabric.host_send(0, request({}));
  site.run(20ms);
  ASSERT_EQ(site.at_ethernet.size(), 1);
  EXPECT_EQ(site.at_ethernet[0].vlan, 7);
  for (const uint16_t vlan : {0, 7}) {
    site.ethernet.send(reply({.relay_address = fabric_gateway}), vlan);
    site.run(20ms);
    EXPECT_EQ(site.at_hosts.size(), vlan == 0 ? 0 : 2);
  }
}

TEST_F(DhcpRelay, BoundsItsRate) {
  Site& site = start();
  for (int i = 0; i < 100; ++i) {
    for (int j = 0; j < 30; ++j) site.fabric.host_send(0, request({}));
    site.run(10ms);
  }
  EXPECT_NEAR(double(site.at_ethernet.size()), 1250, 20);
  EXPECT_EQ(site.at_ethernet.size() + site.dropped(Drop::dhcp_rate_limit), 3000);
}

}  // namespace
}  // namespace ipoib
