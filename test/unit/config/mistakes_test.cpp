#include <gtest/gtest.h>

#include <functional>

#include "base/error.hpp"
#include "config/config.hpp"

namespace ipoib::config {
namespace {

std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

struct Case {
  std::string text;
  int line;
  std::string_view words;
};

// Lines count from the end of `start`.
void expect_refused(const std::string& start, const std::vector<Case>& cases) {
  for (const Case& mistake : cases) {
    const std::string message = message_of([&] { parse(start + mistake.text, "f.toml"); });
    const auto line = std::ranges::count(start, '\n') + mistake.line;
    EXPECT_TRUE(message.starts_with(fmt::format("f.toml:{}: ", line)) &&
                message.find(mistake.words) != std::string::npos &&
                message.find("; ") != std::string::npos && message.find('\n') == std::string::npos)
        << mistake.text.substr(0, 200) << "\ngave: " << message << "\nwanted line " << line << ": "
        << mistake.words;
  }
}

std::string repeat(size_t count, std::string_view format) {
  std::string text;
  for (size_t i = 1; i <= count; ++i) text += fmt::format(fmt::runtime(format), i);
  return text;
}

TEST(Mistakes, InTheFile) {
  expect_refused("", {
                         {"", 1, "no interface"},
                         {std::string("\xff\xfe[\0[\0", 6), 1, "UTF-16"},
                         {"# caf\xe9 x\n", 1, "save the file as UTF-8"},
                         {"\n[[infinband]]", 2, "did you mean 'infiniband'?"},
                         {"[[routes]]", 1, "did you mean 'route'?"},
                         {"[[InfiniBand]]", 1, "did you mean 'infiniband'?"},
                         {"polling = 'constant'", 1, "put it under [engine]"},
                         {"infiniband = 'ib0'", 1, "write [[infiniband]]"},
                         {"[infiniband]\nname = 'a'\n[infiniband]\n", 3, "double brackets"},
                         {"[[infiniband]]\nmtu = 2044", 1, "has no 'name'"},
                         {"[[[infiniband]]]", 1, "not valid TOML"},
                         {"[=]", 1, "not valid TOML"},
                         {"# a\r[engine]", 1, "line ends"},
                         {"a\u00a0= 1", 1, "no-break space"},
                         {"```toml", 1, "backquotes"},
                     });
}

TEST(Mistakes, InNames) {
  expect_refused("[[infiniband]]\n",
                 {
                     {"name = ''", 1, "is empty"},
                     {"name = 'ib%d'", 1, "cannot name an interface"},
                     {"name = 'a,b=c'", 1, "cannot name an interface"},
                     {"name = '..'", 1, "cannot name an interface"},
                     {R"(name = "a\nb\u009b")", 1, R"('a\x0ab\x9b')"},
                     {"name = 'sixteen-letters0'", 1, "at most 15"},
                     {"name = 'all'", 1, "reserves"},
                     {"name = ['a']", 1, "remove the brackets"},
                     {"name = ib0", 1, "straight quotes"},
                     {"name = 'a'\nvrf = 'a'", 2, "both an interface and a VRF"},
                     {"name = 'a'\nname = 'b'", 2, "give a key once"},
                     {"name = 'a'\n[[ethernet]]\nname = 'a'\ndevice = 'e'", 3, "also on line 2"},
                 });
}

TEST(Mistakes, InInfiniband) {
  expect_refused(
      "[[infiniband]]\nname = 'a'\n",
      {
          {"adresses = []", 1, "did you mean 'addresses'?"},
          {"mut = 1", 1, "did you mean 'mtu'?"},
          {"colour = 1", 1, "use one of: name, addresses"},
          {"vlan = 1", 1, "put it under [[ethernet]]"},
          {"mode = 'conected'", 1, "did you mean 'connected'?"},
          {"queues = 'drect'", 1, "did you mean 'direct'?"},
          {"inline_size = 441", 1, "from 0 to 440"},
          {"host = True", 1, "lower case"},
          {"port = 0", 1, "from 1 to 254"},
          {"device = 'mlx5_0:1'", 1, "'port'"},
          {"device = '0002:c903:00a1'", 1, "16 digits"},
          {"pkey = 8001", 1, "write 0x8001 or, if it is decimal, 0x1f41"},
          {"pkey = '8001'", 1, "hexadecimal or decimal"},
          {"pkey = 0", 1, "no partition"},
          {"pkey = 0x8000", 1, "no partition"},
          {"pkey = 0x10001", 1, "not a P_Key"},
          {"pkey = -1", 1, "not a P_Key"},
          {"pkey = 0x8001\n[[infiniband]]\nname = 'b'\nport = 1\npkey = '0x1'", 5, "'a' on line 2"},
          {"mtu = 5", 1, "OpenSM's code for 4096 bytes; write 4092"},
          {"mtu = 4096", 1, "at most 4092"},
          {"mtu = 65521\nmode = 'connected'", 1, "to 65520"},
          {"mtu = 2044.5", 1, "whole number"},
          {"mtu = 1279\naddresses = '2001:db8::1/64'", 1, "too small for IPv6"},
          {"forward_to = 'b'", 1, "no interface is named 'b'"},
          {"forward_to = 'a'", 1, "not another InfiniBand"},
          {"forward_to = 'b'\n[[ethernet]]\nname = 'b'\ndevice = 'e'", 1, "not another InfiniBand"},
          {"forward_to = 'b'\n[[infiniband]]\nname = 'b'\npkey = 1\nvrf = 'v'", 1, "one VRF"},
          {"embedded_hosts = 1", 1, "soft0"},
          {"[[engine]]\n[[engine]]", 2, "a second [engine]"},
      });
}

TEST(Mistakes, InAddresses) {
  const std::string second = "\n[[infiniband]]\nname = 'b'\npkey = 1\naddresses = ";
  expect_refused(
      "[[infiniband]]\nname = 'a'\ndevice = 'soft0'\naddresses = ",
      {
          {"'10.0.0.1'", 1, "\"10.0.0.1/24\""},
          {"['10.0.0.1/24',\n'10.0.1.1/33']", 2, "not an address"},
          {"'10.0.0.1/24, 10.0.1.1/24'", 1, "write a list"},
          {"'10.0.0.0/24'", 1, "no host can own"},
          {"'10.0.0.255/24'", 1, "no host can own"},
          {"'ff02::1/64'", 1, "no host can own"},
          {"['10.0.0.1/24', '10.0.0.1/16']", 1, "twice"},
          {"'10.0.0.1/16'" + second + "'10.0.9.1/24'", 5, "overlaps 10.0.0.0/16 of 'a'"},
          {"'10.0.9.1/24'" + second + "'10.0.0.1/16'", 5, "overlaps 10.0.9.0/24 of 'a'"},
          {"['10.0.0.1/16', '10.0.1.1/24']" + second + "'10.0.9.1/24'", 5, "overlaps 10.0.0.0/16"},
          {"[]\nembedded_hosts = 1", 2, "add 'addresses'"},
          {"'10.0.0.1/24'\nembedded_hosts = 254", 2, "do not fit"},
          {"'2001:db8::1/120'\nembedded_hosts = 255", 2, "do not fit"},
          {"'10.0.0.1/8'\nembedded_hosts = 49001", 2, "to 49000"},
          {"['10.0.0.1/24', '10.0.0.3/24']\nembedded_hosts = 2", 2, "would take 10.0.0.3"},
      });
}

TEST(Mistakes, InEthernet) {
  const std::string second = "\n[[ethernet]]\nname = 'b'\n";
  expect_refused(
      "[[ethernet]]\nname = 'a'\n",
      {
          {"", -1, "exactly one"},
          {"device = 'e'\nmembers = ['f']", 2, "exactly one"},
          {"device = 'a'", 0, "a device's name"},
          {"device = 'e f'", 1, "without spaces"},
          {"members = ['3b:00.0', '0000:3B:00.0']", 1, "twice"},
          {"device = 'e'\nvlan = 4095", 2, "to 4094"},
          {"device = 'e'" + second + "device = 'e'", 4, "its own vlan"},
          {"members = ['e', 'f']\nvlan = 2" + second + "members = ['f', 'e']\nvlan = 2", 6,
           "own vlan"},
          {"members = ['e', 'f']" + second + "device = 'e'\nvlan = 2", 4, "in another way"},
      });
}

TEST(Mistakes, InRoutes) {
  expect_refused(
      "[[infiniband]]\nname = 'a'\naddresses = '10.0.0.1/24'\n"
      "[[infiniband]]\nname = 'b'\npkey = 1\n"
      "[[infiniband]]\nname = 'c'\npkey = 2\nvrf = 'red'\n[[route]]\n",
      {
          {"to = '10.1.2.3/16'", 1, "write 10.1.0.0/16"},
          {"to = '0.0.0.0'", 1, "0.0.0.0/0"},
          {"to = 'anywhere'", 1, "not a prefix"},
          {"to = '::/0'", 0, "leads nowhere"},
          {"to = 'default'\ntype = 'blackhole'", 1, "either IP version"},
          {"to = 'default'\nvia = '10.0.0.2'\ntype = 'blackhole'", 3, "no next hop"},
          {"to = 'default'\nvia = '10.0.1.2'", 2, "on no subnet"},
          {"to = 'default'\nvia = '10.0.0.2'\nvrf = 'red'", 2, "no subnet in VRF 'red'"},
          {"to = 'default'\nvia = '10.0.0.2'\nvrf = 'Red'", 3, "did you mean 'red'?"},
          {"to = 'default'\nvia = '10.0.0.1'", 2, "own or broadcast"},
          {"to = 'default'\nvia = '10.0.0.2/24'", 2, "not a router's address"},
          {"to = 'default'\nvia = ['10.0.0.2', '10.0.0.2']", 2, "twice"},
          {"to = 'default'\nvia = 'fe80::1'", 2, "link-local"},
          {"to = 'default'\nvia = '10.0.0.2'\ninterface = 'b'", 2, "'a', not 'b'"},
          {"to = 'default'\nvia = [" + repeat(17, "'10.0.0.1{}',") + "]", 2, "at most 16"},
          {"to = '::/0'\nvia = '10.0.0.2'", 2, "IP version"},
          {"to = '::/0'\ninterface = 'c'", 2, "vrf = \"red\""},
          {"to = '10.0.0.0/24'\ninterface = 'b'", 1, "an interface's subnet"},
          {"to = '::/0'\ninterface = 'a'\n[[route]]\nto = '::/0'\ninterface = 'b'", 4, "line 12"},
      });
}

TEST(Mistakes, InRoutesThatLinuxWouldRefuse) {
  const std::string start = "[[infiniband]]\nname = 'a'\n";
  const std::string route = "\n[[route]]\ninterface = 'a'\n";
  const std::vector<Case> cases{
      {"mtu = 1279" + route + "to = '2001:db8::/32'", 3, "too small for IPv6"},
      {"mtu = 1279" + route + "to = 'default'\nvia = 'fe80::1'", 3, "too small for IPv6"},
      {"addresses = '10.0.0.1/24'" + route + "to = 'default'\nvia = '169.254.0.1'", 5,
       "would not find next hop 169.254.0.1"},
      {"addresses = '10.0.0.1/4'" + route + "to = 'default'\nvia = '10.0.0.2'", 5,
       "prefix lengths"},
  };
  expect_refused(start, cases);
  for (const Case& fine : cases) EXPECT_NO_THROW(parse(start + "host = false\n" + fine.text, "f"));
  EXPECT_NO_THROW(parse(start + cases[2].text + route + "to = '169.254.0.0/16'", "f"));
}

TEST(Mistakes, InPortsThatNoMachineHas) {
  const std::string start = "[[infiniband]]\nname = 'a'\n";
  const std::string second = "\n[[infiniband]]\nname = 'b'\n";
  const std::string hosts = "device = 'soft0'\nembedded_hosts = 25000\n";
  expect_refused(
      start,
      {
          {"port = 2\nbackup_port = 2", 2, "its own port"},
          {"device = 'mlx5_0'\nbackup_device = 'mlx5_0'", 2, "its own port"},
          {"device = 'mlx5_0'\nbackup_port = 1", 2, "its own port"},
          {"backup_device = 'mlx5_1'" + second + "device = 'mlx5_1'", 2, "on this port already"},
          {"queues = 'verbs'" + second + "pkey = 1\nqueues = 'direct'", 5, "differ in queues"},
          {"device = 'mlx5_0'\nbackup_port = 2\nqueues = 'verbs'" + second +
               "device = 'mlx5_0'\nport = 2\npkey = 1\nqueues = 'direct'",
           9, "differ in queues"},
          {"device = 'soft4'", 1, "soft0 to soft3"},
          {"backup_device = 'soft01'", 1, "soft0 to soft3"},
          {"device = 'soft0'\nport = 2", 2, "only port 1"},
          {"device = 'soft0'\nbackup_port = 2", 2, "only port 1"},
          {hosts + "addresses = '10.0.0.1/16'" + second + hosts +
               "pkey = 1\naddresses = '10.1.0.1/16'",
           7, "50000 embedded hosts"},
          {repeat(128, "[[infiniband]]\nname = 'i{0}'\ndevice = 'soft0'\npkey = {0:#x}\n"), 512,
           "127 partitions"},
          {"vrf = 'e'\n[[ethernet]]\nname = 'b'\ndevice = 'e'", 0, "the VRF of 'a' cannot"},
          {"[[ethernet]]\nname = 'b'\ndevice = 'lo'", 3, "not an Ethernet device"},
          {"[metrics]\naddress = 'fe80::1'", 2, "link-local"},
      });
  // Some machine has each of these.
  for (const std::string& text : std::vector<std::string>{
           "backup_port = 1",
           "device = '0x0002c90300a1b2c4'\nbackup_port = 1",
           "queues = 'verbs'" + second + "pkey = 1",
           "queues = 'verbs'" + second + "pkey = 1\nport = 1\nqueues = 'direct'",
           "vrf = 'e'\nhost = false\n[[ethernet]]\nname = 'b'\ndevice = 'e'",
       }) {
    EXPECT_NO_THROW(parse(start + text, "f")) << text;
  }
}

TEST(Mistakes, WithASharedNic) {
  const std::string start =
      "[[infiniband]]\nname = 'ib'\naddresses = '192.0.2.1/24'\n"
      "[[ethernet]]\nname = 'eth0'\nshare = true\n";
  EXPECT_TRUE(parse(start + "device = 'eth0'", "f.toml").ethernet.at(0).share);
  expect_refused(start, {
                            {"members = ['a', 'b']", 1, "cannot run a bond"},
                            {"device = '3b:00.0'", 1, "must be a kernel interface"},
                            {"device = 'net_null0,size=64'", 1, "must be a kernel interface"},
                        });
  expect_refused(
      start + "device = 'eth0'\n",
      {
          {"vlan = 5", 1, "tagged frames stay"},
          {"mtu = 1500", 1, "the MTU is the kernel's"},
          {"vrf = 'red'", 1, "default VRF"},
          {"host = false", 1, "the host's own"},
          {"[[ethernet]]\nname = 'b'\ndevice = 'eth0'\nvlan = 5", 3, "carries one interface"},
          {"[[infiniband]]\nname = 'b'\npkey = 0x2\nhost = false", 4, "no host interface"},
          {"[[proxy_arp]]\ninterfaces = ['ib', 'eth0']", 2, "address resolution there stays"},
          {"[[multicast_proxy]]\nupstream = 'eth0'\ndownstream = 'ib'", 2, "multicast there"},
          {"[[multicast_proxy]]\nupstream = 'ib'\ndownstream = ['eth0']", 3, "multicast there"},
          {"[[dhcp_relay]]\ninterface = 'eth0'\nservers = '192.0.2.9'", 2, "DHCP there"},
          {"[[dhcp_relay]]\ninterface = 'ib'\nservers = '203.0.113.9'", 3, "by the shared NIC"},
      });
}

TEST(Mistakes, PastTheLimits) {
  expect_refused(
      "",
      {
          {std::string(max_file_size + 1, ' '), 1, "16 MiB"},
          {"a = " + std::string(100'000, '['), 1, "nested"},
          {repeat(100'000, "a.") + "a = 1", 1, "nested"},
          {"[" + repeat(100'000, "a.") + "a]", 1, "nested"},
          {repeat(2000, "a{}.b = 1\n"), 1001, "dots in keys"},
          {repeat(2000, "[[a{}]]\n"), 101, "table names"},
          {"a = [" + std::string(max_values, ','), 1, "values"},
          {"a = [" + repeat(max_lists / 7 + 1, "[[[[[[[]]]]]]],"), 1, "lists"},
          {repeat(251, "[[infiniband]]\nname = 'i{0}'\npkey = {0:#x}\n"), 751, "250 interfaces"},
          {repeat(65, "[[infiniband]]\nname = 'i{0}'\npkey = {0:#x}\nvrf = 'v{0}'\n"), 260,
           "64 VRFs"},
      });
}

TEST(Mistakes, InThePath) {
  EXPECT_NE(message_of([] { load(SOURCE_ROOT "/absent"); }).find("No such file"),
            std::string::npos);
  EXPECT_NE(message_of([] { load(SOURCE_ROOT); }).find("Is a directory"), std::string::npos);
  EXPECT_NE(message_of([] { load("/dev/zero"); }).find("16 MiB"), std::string::npos);
}

}  // namespace
}  // namespace ipoib::config
