// Reloads that remove interfaces: nothing may still point at one, or pass for its successor.
#include <fmt/core.h>

#include <cstring>

#include "control/engine.hpp"
#include "engine/site_test.hpp"
#include "wire/ip.hpp"

namespace ipoib {
namespace {

using Reload = SiteTest;

std::string vlan(uint16_t number, std::string_view vrf = "", std::string_view address = "") {
  std::string toml = fmt::format("[[ethernet]]\nname = 'eth{0}'\ndevice = '{1}'\nvlan = {0}\n",
                                 number, EthernetPeers::device);
  if (!vrf.empty()) toml += fmt::format("vrf = '{}'\n", vrf);
  if (!address.empty()) toml += fmt::format("addresses = ['{}']\n", address);
  return toml + "host = false\n";
}

Interface& named(Site& site, std::string_view name) {
  return *site.engine().topology().find(name)->interface;
}

// As `ip route add vrf FROM PREFIX dev TO` does.
void leak(Site& site, std::string_view from, const IpPrefix& prefix,
          const std::vector<RouteHop>& hops) {
  Topology& topology = site.engine().topology();
  topology.vrf_of(named(site, from))
      .set(prefix, {.source = RouteSource::kernel, .via = topology.gateways().get(hops)});
}

TEST_F(Reload, RoutesOfEveryVrfForgetARemovedInterface) {
  Site& site = running({.more = vlan(10, "red", "10.7.0.1/24") + vlan(11, "red", "10.8.0.1/24")});
  const std::string with_blue = site.configuration() + vlan(20, "blue", "10.9.0.1/24");
  site.reload(with_blue);
  const RouteHop by_blue{&named(site, "eth20"), ip("10.9.0.2")};
  const IpPrefix single{ip("203.0.113.0"), 25};
  const IpPrefix multipath{ip("203.0.113.128"), 25};
  for (const std::string_view from : {"eth10", "uplink0"}) {
    leak(site, from, single, {by_blue});
    leak(site, from, multipath, {by_blue, {&named(site, "eth11"), ip("10.8.0.2")}});
  }
  site.reload(site.configuration());
  for (const std::string_view from : {"eth10", "uplink0"}) {
    const auto& routes = site.engine().topology().vrf_of(named(site, from)).routes();
    EXPECT_FALSE(routes.contains(single)) << from;
    const std::vector<RouteHop>& hops = routes.at(multipath).at(0).via->hops();
    ASSERT_EQ(hops.size(), 1U) << from;
    EXPECT_EQ(hops[0].interface, &named(site, "eth11"));
  }
  site.run(5s);
}

}  // namespace
}  // namespace ipoib
