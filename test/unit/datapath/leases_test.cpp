#include "unit/datapath/leasing.hpp"

namespace ipoib::flows::leasing {
namespace {

INSTANTIATE_TEST_SUITE_P(BothVersions, Leasing, testing::Values(Family::ipv4, Family::ipv6));

// Every checksum comes up, and so do both forms of zero.
TEST_P(Leasing, TranslatesAsLinuxDid) {
  for (const uint8_t protocol : {ip_protocol::udp, ip_protocol::tcp}) {
    earn_lease(flow(protocol));
    for (uint32_t first = 0; first < 0x10000; first += burst_capacity) {
      std::vector<Fields> burst(burst_capacity, {flow(protocol)});
      for (uint32_t i = 0; i < burst.size(); ++i) {
        burst[i].number = first + i;
        burst[i].ttl = 2 + ((first + i) % 251);
        burst[i].traffic_class = i % 4;
      }
      burst.back().has_checksum = protocol == ip_protocol::tcp || first % 3 != 0;
      wire.frames.clear();
      send(burst);
      ASSERT_EQ(wire.frames.size(), burst.size());
      for (size_t i = 0; i < burst.size(); ++i) {
        ASSERT_EQ(wire.frames[i].packet, build(masqueraded(burst[i])));
      }
    }
    EXPECT_TRUE(up.frames.empty());
  }
}

TEST_P(Leasing, KeepsOrderAtTheSwitchWhileLinuxLags) {
  for (const uint8_t protocol : {ip_protocol::udp, ip_protocol::tcp}) {
    wire.frames.clear();
    seen_by_linux = 0;
    for (uint32_t number = 0; number < 600; number += 3) {
      send({{flow(protocol), number}, {flow(protocol), number + 1}, {flow(protocol), number + 2}});
      run_linux(1);
      run_control();
    }
    EXPECT_EQ(numbers_sent(), numbers_below(600));
    EXPECT_LT(seen_by_linux, 30U);
  }
}

TEST_P(Leasing, KeepsOrderRoundWhatItCannotCarry) {
  earn_lease(flow());
  send({{flow(), 0},
        {.tuple = flow(), .number = 1, .size = 1400},
        {flow(), 2},
        {.tuple = flow(), .number = 3, .traffic_class = 0x20},
        {flow(), 4}});
  run_linux();
  EXPECT_EQ(numbers_sent(), numbers_below(5));
  EXPECT_TRUE(skips_linux({flow()}));
}

TEST_P(Leasing, CarriesNoFragmentAndKeepsTheirOrderAtTheSwitch) {
  earn_lease(flow());
  const Packet first = as_fragment(build({flow()}), 0);
  const Packet later = as_fragment(build({flow()}), 64);
  send_bytes({first});
  ASSERT_EQ(up.frames.size(), 1U);
  up.frames.clear();

  send_bytes({build({flow()}), first, later});
  ASSERT_EQ(up.frames.size(), 1U) << "only the fence";
  run_linux(1);
  ASSERT_EQ(up.frames.size(), 2U);
  EXPECT_EQ(up.frames[0].packet, first);
  EXPECT_EQ(up.frames[1].packet, later);
}

TEST_P(Leasing, CarriesNothingLongerThanLinuxHasPassed) {
  earn_lease(flow());
  EXPECT_FALSE(skips_linux({.tuple = flow(), .size = 1400}));
  EXPECT_TRUE(skips_linux({.tuple = flow(), .size = 1400}));
  announce([](Change& change) { change.add_everything(); });
  pass({flow()});
  EXPECT_FALSE(skips_linux({.tuple = flow(), .size = 1400})) << "a route may have a lower MTU now";
}

TEST_P(Leasing, LeavesOddPacketsToLinux) {
  const Tuple tcp = flow(ip_protocol::tcp);
  for (const Fields& odd :
       {Fields{.tuple = tcp, .flags = 0},
        Fields{.tuple = tcp, .flags = TcpHeader::syn | TcpHeader::ack},
        Fields{.tuple = tcp, .size = link_mtu + 1}, Fields{.tuple = tcp, .ttl = 1}}) {
    earn_lease(tcp);
    send({odd});
    EXPECT_TRUE(wire.frames.empty());
    EXPECT_EQ(std::exchange(up.frames, {}).size(), 1U);
  }
}

TEST_P(Leasing, RenewsByCopiesThatNeverLeave) {
  earn_lease(flow());
  for (uint32_t number = 0; number < 500; ++number, wait(10ms)) {
    ASSERT_TRUE(skips_linux({flow(), number}));
  }
  EXPECT_EQ(numbers_sent(), numbers_below(500));
  EXPECT_EQ(counters[0].renewed.value(), seen_by_linux);
  EXPECT_NEAR(seen_by_linux, 14, 3);
}

TEST_P(Leasing, EndsWithinASecondOfAChangeThatNobodyHears) {
  earn_lease(flow());
  drop_all();
  EXPECT_LT(time_until_stopped(flow()), 850ms);
}

TEST_P(Leasing, FollowsANewTranslation) {
  earn_lease(flow());
  ruleset = [](const Fields& fields, InterfaceId) { return masqueraded(fields, 7); };
  wait(500ms);
  pass({flow()});
  EXPECT_TRUE(skips_linux({flow()}));
  EXPECT_EQ(wire.frames.back().packet, build(masqueraded({flow()}, 7)));
}

// With many leases each lasts for seconds, so changes must be heard.
TEST_P(Leasing, RenewsEarlyOnlyWhatAChangeConcerns) {
  counters[0].leased = 100'000;
  earn_lease(flow());
  drop_all();
  announce([](Change& change) { change.add({address(9, 0), subnet_length()}); });
  EXPECT_GT(time_until_stopped(flow()), 2900ms);
  EXPECT_EQ(seen_by_linux, 0U);
  announce([](Change& change) { change.add(IpPrefix::host(address(1, 2))); });
  EXPECT_LT(time_until_stopped(flow()), Leases::grace);
}

TEST_P(Leasing, DoesNotWakeAnIdleLeaseAfterAChange) {
  counters[0].leased = 100'000;
  earn_lease(flow());
  announce([](Change& change) { change.add_everything(); });
  wait(1s);
  EXPECT_FALSE(skips_linux({flow()}));
}

TEST_P(Leasing, TakesNoAnswerFromBeforeAChangeForARenewal) {
  counters[0].leased = 100'000;
  pass({flow()});
  send({{flow()}});
  announce([](Change& change) { change.add_everything(); });
  run_linux();
  drop_all();
  EXPECT_LT(time_until_stopped(flow()), Leases::grace);
}

TEST_P(Leasing, EndsWithItsConntrackEntry) {
  earn_lease(flow());
  mailbox().notices.try_push({.kind = Notice::Kind::destroyed, .tuple = flow()});
  end_turn(0);
  EXPECT_FALSE(skips_linux({flow()}));
}

TEST_P(Leasing, NeverSendsToTheNextNeighbourInItsPlace) {
  earn_lease(flow());
  tables.neighbours.erase(server);
  tables.rcu.release_all();
  ASSERT_EQ(add_neighbour(tenant, address(0, 9)), server);
  send({{flow()}});
  EXPECT_TRUE(wire.frames.empty());
}

TEST_P(Leasing, IsNotInheritedWithAnInterfaceId) {
  earn_lease(flow());
  cores[0]->forwarder.set_view(inside, {});
  cores[0]->forwarder.set_view(inside, view());
  EXPECT_FALSE(skips_linux({flow()}));
}

TEST_P(Leasing, IsNotSharedByTenantsWithTheSameAddresses) {
  earn_lease(flow(), inside);
  EXPECT_FALSE(skips_linux({flow()}, tenant));
  earn_lease(flow(), tenant);
  for (const InterfaceId in : {inside, tenant}) {
    EXPECT_TRUE(skips_linux({flow()}, in));
    EXPECT_EQ(wire.frames.back().packet, build(masqueraded({flow()}, in)));
  }
}

TEST_P(Leasing, KeepsToIsolation) {
  earn_lease(flow());
  InterfaceView isolated = view();
  isolated.isolated[outside] = true;
  cores[0]->forwarder.set_view(inside, isolated);
  send({{flow()}});
  wait(500ms);
  send({{flow()}});
  EXPECT_TRUE(wire.frames.empty());
  EXPECT_EQ(drops[Drop::partition_isolation], 2U);
}

TEST_P(Leasing, ShowsTheFilesRulesEachPacketBeforeSnat) {
  struct RefuseOddOnes final : Feature {
    PacketMask apply(PacketBurst& burst, PacketMask chosen, Outcome& outcome) noexcept override {
      PacketMask refused = 0;
      for (const size_t i : Indices{chosen}) {
        const Bytes packet = burst.first_segment(i);
        EXPECT_EQ(tuple_of(packet), flow());
        if (load<uint32_t>(packet.last(4).data()) % 2 != 0) refused |= only_packet(i);
        outcome.reasons[i] = Drop::rule;
      }
      return refused;
    }
  } rules;
  cores[0]->forwarder.set_policy(&rules, {});
  earn_lease(flow());
  send({{flow(), 1}, {flow(), 2}});
  wait(500ms);
  send({{flow(), 3}, {flow(), 4}});
  EXPECT_EQ(numbers_sent(), (std::vector<uint32_t>{2, 4}));
  EXPECT_EQ(drops[Drop::rule], 2U);
}

TEST_P(Leasing, IsRefusedUnlessAllAllowIt) {
  auto tries = [&, port = uint16_t{3000}]() mutable {
    ++port;
    bool leased = false;
    for (int i = 0; i < 20; ++i) leased |= skips_linux({flow(ip_protocol::udp, port)});
    return leased;
  };
  const uint8_t usual = std::exchange(status, 0);
  EXPECT_FALSE(tries()) << "conntrack";
  status = Cookie::may_lease_flag;
  terms.allows = [](FlowClass kind, const Tuple&, const Tuple&) {
    return kind != FlowClass::unreplied_udp;
  };
  EXPECT_FALSE(tries()) << "a rule for unreplied UDP";
  status = usual;
  EXPECT_TRUE(tries());
  plan.egress_tc[outside] = true;
  EXPECT_FALSE(tries()) << "tc";
  plan.egress_tc.reset();
  ruleset = [](Fields fields, InterfaceId in) {
    fields.traffic_class = 0x20;
    return masqueraded(fields, in);
  };
  EXPECT_FALSE(tries()) << "a new DSCP";
}

TEST_P(Leasing, WaitsForConntrackBeforeTcpAndBeforeItsEnd) {
  const Tuple tcp = flow(ip_protocol::tcp);
  for (int i = 0; i < 20; ++i) {
    send({{tcp}});
    run_linux();
  }
  EXPECT_EQ(seen_by_linux, 20U);
  earn_lease(tcp);
  send({{tcp, 0, TcpHeader::rst}, {tcp, 1}});
  EXPECT_TRUE(up.frames.empty());
  run_control();
  const Tuple reply{address(1, 2), address(1, 1), 80, 2001, ip_protocol::tcp};
  EXPECT_EQ(requests.back().kind, Request::Kind::close);
  EXPECT_EQ(requests.back().reverse, reply);
  run_linux();
  EXPECT_EQ(numbers_sent(), numbers_below(2));
  for (int i = 0; i < 20; ++i) EXPECT_FALSE(skips_linux({tcp}));
  pass({tcp, 0, TcpHeader::syn});
  earn_lease(tcp);
}

TEST_P(Leasing, LetsAnRstGoIfTheControlCoreIsAway) {
  earn_lease(flow(ip_protocol::tcp));
  send({{flow(ip_protocol::tcp), 0, TcpHeader::rst}});
  wait(200ms);
  EXPECT_EQ(up.frames.size(), 1U);
}

TEST_P(Leasing, RetiresIdleFlows) {
  earn_lease(flow());
  earn_lease(flow(ip_protocol::tcp));
  wait(20s);
  run_control();
  EXPECT_EQ(counters[0].tracked, 0U);
  EXPECT_EQ(counters[0].leased, 0U);
  EXPECT_EQ(requests.back().kind, Request::Kind::retire);
}

TEST_P(Leasing, SpendsFewTicketsOnAStreamThatLinuxDrops) {
  drop_all();
  pass({flow()});
  wait(400ms);
  for (int i = 0; i < 5000; ++i) pass({flow()});
  EXPECT_EQ(counters[0].tickets_out.value(), 0U);
  ruleset = masqueraded;
  wait(500ms);
  earn_lease(flow());
}

TEST_P(Leasing, HoldsOnlySoMany) {
  pass({flow()});
  for (int i = 0; i < HeldQueues::capacity + 11; ++i) send({{flow()}});
  EXPECT_EQ(drops[Drop::lease_hold_full], 10U);
  up.frames.clear();
  wait(200ms);
  EXPECT_EQ(up.frames.size(), HeldQueues::capacity) << "they go up if the fence is lost";
}

TEST_P(Leasing, GoesOnThroughAFloodAndAFullTable) {
  earn_lease(flow());
  for (uint16_t port = 3000; port < 3100 + capacity; ++port) pass({flow(ip_protocol::udp, port)});
  EXPECT_EQ(wire.frames.size(), capacity + 100);
  EXPECT_EQ(counters[0].table_full.value(), 101U);

  cores[0]->forwarder.policer().set_backlog(Backlog::quarter);
  Tuple stranger = flow();
  for (stranger.destination_port = 1000; stranger.destination_port < 7000;
       ++stranger.destination_port) {
    send({{stranger}});
  }
  up.frames.clear();
  EXPECT_GT(drops[Drop::detour_flood], 1000U);
  // Replies to the masquerade share that lane, and the host's own packets do not.
  for (int i = 0; i < 1000; ++i) {
    send({{{address(1, 2), address(1, 1), 81, 5000, ip_protocol::udp}}}, outside);
  }
  EXPECT_LT(std::exchange(up.frames, {}).size(), 500U);
  send({{{address(1, 2), address(1, 1), 5000, 22, ip_protocol::tcp}, 0, TcpHeader::syn}}, outside);
  EXPECT_EQ(std::exchange(up.frames, {}).size(), 1U);
  for (int i = 0; i < 200; ++i, wait(10ms)) ASSERT_TRUE(skips_linux({flow()}));
}

TEST_P(Leasing, FindsEachOfManyAsTheTableGrowsAndShrinks) {
  constexpr uint32_t count = 40'000;
  LeaseTable table(GetParam(), count, 1);
  const auto key = [](uint32_t i) {
    return Tuple{address(0, 0).plus(i / 8), address(1, 2), uint16_t(i % 8), 80, ip_protocol::udp};
  };
  for (uint32_t i = 0; i < count; ++i) table.insert(inside, key(i))->neighbour = i;
  EXPECT_EQ(table.insert(inside, key(count)), nullptr);
  for (uint32_t i = 0; i < count; i += 2) table.erase(*table.find(inside, key(i)));
  for (uint32_t i = 0; i < count; ++i) {
    const Lease* const lease = table.find(inside, key(i));
    ASSERT_EQ(lease != nullptr ? lease->neighbour : 0, i % 2 * i);
    ASSERT_EQ(table.find(tenant, key(i)), nullptr);
  }
  EXPECT_NE(table.insert(inside, key(count)), nullptr);
  EXPECT_EQ(table.highest(), count);
}

}  // namespace
}  // namespace ipoib::flows::leasing
