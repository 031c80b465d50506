// Two forwarders with the same tables get the same packets: one in bursts, and the other one at a
// time by follow(), which always takes the slow path.
#include <gmock/gmock.h>

#include "support/pool_test.hpp"
#include "unit/datapath/router.hpp"

namespace ipoib::fast_path {
namespace {

std::vector<config::Rule> some_rules() {
  using config::Action;
  const std::string host(config::Match::host);
  const IpPrefix ipv4{address_in(Family::ipv4, 3, 0), 16};
  const IpPrefix ipv6{address_in(Family::ipv6, 3, 0), 48};
  return {{"tcp", {.protocols = {ip_protocol::tcp}}, {}, Action::count},
          {"from", {.in = {"0", "5"}, .ports = {{0, 3}}}, {}, Action::accept},
          {"out", {.out = {"2", "4", host}, .ports = {{2, 4}}}, {}, Action::drop},
          {"to", {.to = {ipv4, ipv6}, .source_ports = {{0, 7}}}, {}, Action::drop},
          {"payload", {}, {R"([\x01-\x08]$)"}, Action::drop}};
}

// The fast path has short cuts for bursts that are full, faultless, or alike in some respect.
std::vector<Incoming> random_burst(RandomPackets& random, bool from_host) {
  const auto varying = [&](size_t limit) {
    return [&random, limit, varies = random.one_in(2), fixed = random.below(limit)] {
      return varies ? random.below(limit) : fixed;
    };
  };
  const size_t odds = random.pick({0, 0, 30, 4});  // of each kind of trouble
  const auto next_family = varying(2);
  const auto next_in = varying(odds == 0 ? down_link : links.size());
  const auto next_network = varying(odds == 0 ? by_silent_router : network_count);
  const auto next_host = [&] {
    return random.one_in(odds) ? 1 + random.below(unknown) : 2 + random.below(3);
  };

  std::vector<Incoming> burst(random.one_in(3) ? burst_capacity : 1 + random.below(burst_capacity));
  for (size_t i = 0; i < burst.size(); ++i) {
    Incoming& incoming = burst[i];
    const auto family = Family(next_family());
    incoming.in = next_in();
    const uint8_t own = links.at(incoming.in).network;
    const uint8_t origin = random.one_in(odds) ? random.below(network_count) : own;
    const IpAddress from = address_in(family, origin, next_host());
    const uint8_t network = from_host && !random.one_in(odds) ? own : next_network();
    const IpAddress to = address_in(family, network, next_host());
    const size_t size = random.one_in(odds)
                            ? random.pick({1280, 1500, 2044, 4000}) + random.below(2)
                            : 68 + random.below(100);
    incoming.packet = random.valid(from, to, size);
    incoming.is_plain = !random.one_in(odds);
    if (family == Family::ipv4 && i + 1 < burst.size() && random.one_in(odds)) {
      // The rules must see the first fragment first, even if only it is too big for the fast path.
      burst[++i] = {RandomPackets::fragment_of(incoming.packet, 68, 0x200), incoming.in, true};
      incoming.packet =
          RandomPackets::fragment_of(incoming.packet, 2044, Ipv4Header::more_fragments);
    } else if (random.one_in(odds / 2)) {
      random.damage(incoming.packet);
    }
  }
  return burst;
}

class FastPath : public PoolTest, public testing::WithParamInterface<Scenario> {};

TEST_P(FastPath, DoesWhatTheSlowPathDoes) {
  const Scenario& scenario = GetParam();
  const policy::RuleSet rules(some_rules());
  const auto fast = std::make_unique<Router>(scenario, rules, pool());
  const auto slow = std::make_unique<Router>(scenario, rules, pool());
  RandomPackets random(1);
  size_t offered = 0;
  for (unsigned round = 0; round < 800; ++round) {
    SCOPED_TRACE(round);
    const bool from_host = random.one_in(5);
    const std::vector<Incoming> burst = random_burst(random, from_host);
    offered += burst.size();
    fast->take_as_burst(burst, from_host);
    slow->take_one_by_one(burst, from_host);

    Flows found = fast->take_output();
    const Flows expected = slow->take_output();
    for (const auto& [flow, packets] : expected) ASSERT_EQ(found[flow], packets) << flow;
    ASSERT_EQ(found, expected);
    ASSERT_THAT(fast->counters(), testing::ContainerEq(slow->counters()));
    ASSERT_EQ(fast->take_used_neighbours(), slow->take_used_neighbours());
  }

  EXPECT_GT(fast->known_to_be_fast(), offered / 3);
  EXPECT_EQ(slow->known_to_be_fast(), 0U);
  std::vector<Drop> met{Drop::interface_down,
                        Drop::bad_ip_header,
                        Drop::bad_ip_checksum,
                        Drop::truncated_packet,
                        Drop::martian_source,
                        Drop::martian_destination,
                        Drop::link_broadcast,
                        Drop::source_route,
                        Drop::ttl_expired,
                        Drop::no_route,
                        Drop::blackhole_route,
                        Drop::unreachable_route,
                        Drop::partition_isolation,
                        Drop::too_big,
                        Drop::link_down};
  if (scenario.has_rules) met.insert(met.end(), {Drop::rule, Drop::hidden_headers});
  if (scenario.checks_reverse_path) met.push_back(Drop::reverse_path);
  if (scenario.has_linux_settings) met.insert(met.end(), {Drop::not_forwarding, Drop::rp_filter});
  const auto counters = fast->counters();
  for (const Drop reason : met) {
    EXPECT_TRUE(counters.contains(std::string(name_of(reason)))) << name_of(reason);
  }
}

TEST_P(FastPath, ClampsASynToThePathBackWhenItIsForTheHostOrLinuxHasForwardedIt) {
  const policy::RuleSet rules(some_rules());
  const auto router = std::make_unique<Router>(GetParam(), rules, pool());
  const auto mss_after = [&](uint8_t from, const IpAddress& to, InterfaceId in, bool from_host) {
    RandomPacket syn{std::vector<uint8_t>(64), kind_ipv6};
    write_ip_header(syn.bytes, {address_in(Family::ipv6, 0, from), to, ip_protocol::tcp, 64, 24});
    store(&syn.bytes[40], TcpHeader{99, 99, 0, 0, 6 << 4, TcpHeader::syn, 0, 0, 0});
    store(&syn.bytes[60], std::array<Be16, 2>{0x0204, 9000});
    router->take_as_burst(std::array{Incoming{syn, in, true}}, from_host);
    const Flows flows = router->take_output();
    return flows.empty() ? 0 : int{load<Be16>(&flows.begin()->second.at(0).bytes.at(62))};
  };
  EXPECT_EQ(mss_after(narrow, address_in(Family::ipv6, 0, gateway), 0, false), 1220);
  EXPECT_EQ(mss_after(2, address_in(Family::ipv6, 0, gateway), 0, false), 9000);
  // Its rules lead both ways to a route with an MTU of 1400.
  const bool by_rules = GetParam().has_linux_settings;
  EXPECT_EQ(mss_after(narrow, address_in(Family::ipv6, 2, 2), 2, true), by_rules ? 1340 : 1220);
  for (const uint8_t from : {connecting, unresolved, unknown}) {
    EXPECT_EQ(mss_after(from, address_in(Family::ipv6, 3, 2), 0, false), by_rules ? 1340 : 1984)
        << int{from};
  }
}

INSTANTIATE_TEST_SUITE_P(
    With, FastPath,
    testing::Values(Scenario{.name = "NoFeatures"},
                    Scenario{.name = "LargeTables", .has_large_tables = true},
                    Scenario{.name = "Rules", .has_rules = true},
                    Scenario{.name = "ReversePath", .checks_reverse_path = true},
                    Scenario{.name = "LinuxSettings", .has_linux_settings = true},
                    Scenario{"Everything", true, true, true}),
    testing::PrintToStringParamName());

}  // namespace
}  // namespace ipoib::fast_path
