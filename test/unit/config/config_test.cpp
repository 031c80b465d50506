#include "config/config.hpp"

#include <gtest/gtest.h>

namespace ipoib::config {
namespace {

Config read(const std::string& text) { return parse(text, "test.toml"); }

InfinibandInterface infiniband(const std::string& keys) {
  return read("[[infiniband]]\nname = 'ib0'\n" + keys).infiniband.at(0);
}

IpPrefix prefix(std::string_view text) { return IpPrefix::parse(text).value_or(IpPrefix{}); }

NextHop hop(const char* interface, std::string_view gateway) {
  return {interface, IpAddress::parse(gateway)};
}

Route route(const std::string& keys) {
  return read(R"(
    [[infiniband]]
    name = "ib0"
    addresses = ["10.0.5.1/24", "10.0.0.1/16", "10.0.6.1/24", "2001:db8::1/64", "fe80::1/64"]
    [[ethernet]]
    name = "up0"
    device = "eth1"
    addresses = ["10.1.0.0/31", "fe80::1/64"]
    [[ethernet]]
    name = "red0"
    device = "eth1"
    vlan = 7
    vrf = "red"
    addresses = "10.0.0.1/16"
    [[route]]
  )" + keys)
      .routes.at(0);
}

TEST(Config, DefaultsAreTheSmallestFile) {
  EXPECT_EQ(defaults(), read("[[infiniband]]\nname = 'ipoib0'"));
  const InfinibandInterface interface = defaults().infiniband.at(0);
  EXPECT_EQ(interface.pkey, default_pkey);
  EXPECT_EQ(interface.selector, PortSelector{});
  EXPECT_TRUE(interface.host);
}

TEST(Config, ReadsEveryKey) {
  const Config config = read(R"(
    [engine]
    polling = "constant"
    host_path = "virtio-user"
    netfilter = "bypass"
    [[infiniband]]
    name = "a"
    device = "soft1"
    port = 1
    pkey = 0x8123
    mode = "connected"
    queues = "verbs"
    inline_size = 440
    addresses = ["192.0.2.1/24"]
    mtu = 65520
    vrf = "red"
    host = false
    forward_to = ["b"]
    embedded_hosts = 253
    [[infiniband]]
    name = "b"
    port = 2
    vrf = "red"
    [[ethernet]]
    name = "c"
    members = ["eth2", "3B:00.1,rxq=2"]
    mtu = 9000
    vlan = 4094
    [[route]]
    to = "10.0.0.0/8"
    type = "unreachable"
    vrf = "red"
    metric = 4294967295
  )");
  const InfinibandInterface a{{"a", {prefix("192.0.2.1/24")}, "red", false},
                              {"soft1", 1},
                              std::nullopt,
                              Pkey{0x123},
                              true,
                              Mode::connected,
                              {Queues::verbs, 440},
                              65520,
                              {"b"},
                              253};
  const EthernetInterface c{{"c"}, "", {"0000:3b:00.1,rxq=2", "eth2"}, 9000, 4094};
  EXPECT_EQ(config.infiniband.at(0), a);
  EXPECT_EQ(config.infiniband.at(1).selector.port, 2);
  EXPECT_EQ(config.ethernet.at(0), c);
  EXPECT_EQ(config.routes.at(0),
            (Route{prefix("10.0.0.0/8"), {}, "red", RouteType::unreachable, UINT32_MAX}));
  EXPECT_EQ(config.engine,
            (Engine{Polling::constant, HostPath::virtio_user, true, Netfilter::bypass}));
}

TEST(Spelling, Pkeys) {
  for (const std::string text :
       {"0x8001", "0x0001", "'0x8001'", "'0X8001'", "32769", "1", "'0001'"}) {
    EXPECT_EQ(infiniband("pkey = " + text).pkey, Pkey{1}) << text;
  }
  for (const std::string text : {"0xFFFF", "'ffff'", "'7FFF'", "65535", "32767"}) {
    EXPECT_EQ(infiniband("pkey = " + text).pkey, default_pkey) << text;
  }
}

TEST(Spelling, Devices) {
  for (const std::string text :
       {"'0x0002c90300a1b2c3'", "'0002C90300A1B2C3'", "'0002:c903:00a1:b2c3'",
        "'00:02:C9:03:00:A1:B2:C3'", "'0x2c90300a1b2c3'", "0x0002c90300a1b2c3"}) {
    EXPECT_EQ(infiniband("device = " + text).selector.device, "0x0002c90300a1b2c3") << text;
  }
  EXPECT_EQ(infiniband("device = '3B:00.0'").selector.device, "0000:3b:00.0");
  EXPECT_EQ(infiniband("device = ' mlx5_0 '").selector.device, "mlx5_0");
  EXPECT_TRUE(infiniband("device = 'Soft0'").selector.is_embedded());
  EXPECT_FALSE(infiniband("device = 'software'").selector.is_embedded());
}

TEST(Spelling, AFileFromWindowsIsTheCleanFile) {
  EXPECT_EQ(read("\xef\xbb\xbf[infiniband]\r\nname='a'\r\nmode='Connected'\r\nmtu='9000'\r\n"
                 "addresses='2001:DB8::1/64'\r\nvrf='Default'\r\nhost='False'\r\n"
                 "[[engine]]\r\nhost_path='VIRTIO_USER'"),
            read("[[infiniband]]\nname='a'\nmode='connected'\nmtu=9000\n"
                 "addresses=['2001:db8::1/64']\nhost=false\n[engine]\nhost_path='virtio-user'\n"));
}

TEST(Spelling, BracketsInCommentsAndStringsAreNotNesting) {
  const Config config = read(
      "# [[[[[[[[[[ it's\n[[ethernet]]\nname = '''a'''\n"
      R"(device = "net_x,y=\"[[[[[[[[[[")");
  EXPECT_EQ(config.ethernet.at(0).device, "net_x,y=\"[[[[[[[[[[");
}

TEST(Routes, NextHopsFindTheirInterfaces) {
  const Route ecmp = route("to = 'Default'\nvia = ['10.0.200.1', '10.1.0.1', '10.0.5.9']");
  EXPECT_EQ(ecmp.to, prefix("0.0.0.0/0"));
  EXPECT_EQ(ecmp.next_hops, (std::vector{hop("ib0", "10.0.200.1"), hop("up0", "10.1.0.1"),
                                         hop("ib0", "10.0.5.9")}));
  EXPECT_EQ(route("to = 'default'\nvia = '10.0.0.2'\nvrf = 'red'").next_hops,
            std::vector{hop("red0", "10.0.0.2")});
  EXPECT_EQ(route("to = 'default'\nvia = '2001:db8::2'").to, prefix("::/0"));
}

TEST(Routes, InterfaceServesLinkLocalAndOnLink) {
  EXPECT_EQ(route("to = '::/0'\nvia = 'fe80::2'\ninterface = 'up0'").next_hops,
            std::vector{hop("up0", "fe80::2")});
  EXPECT_EQ(route("to = '192.0.2.7'\ninterface = 'ib0'"),
            (Route{prefix("192.0.2.7/32"), {NextHop{"ib0"}}}));
}

TEST(Limits, TheLargestConfigurationLoads) {
  std::string text;
  for (size_t i = 0; i < max_interfaces; ++i) {
    text += fmt::format("[[infiniband]]\nname = 'ib{}'\npkey = {:#x}\naddresses = '10.{}.0.1/16'\n",
                        i, i + 1, i);
    if (i >= 1 && i <= max_vrfs) text += fmt::format("vrf = 'v{}'\n", i);
  }
  for (uint32_t i = 0; i < 100'000; ++i) {
    text += fmt::format("[[route]]\nto = '{}/24'\nvia = '10.249.0.2'\n",
                        IpAddress::v4(0x20000000 + (i << 8)));
  }
  const Config config = read(text);
  ASSERT_EQ(config.routes.size(), 100'000);
  EXPECT_EQ(config.routes.back().next_hops, std::vector{hop("ib249", "10.249.0.2")});
}

}  // namespace
}  // namespace ipoib::config
