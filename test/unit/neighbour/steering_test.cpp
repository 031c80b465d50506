#include "fixture.hpp"

namespace ipoib::neighbour {
namespace {

constexpr size_t workers = 4;

// Hosts that believe whatever they last heard about each of our addresses.
class Fabric : public Interface {
 public:
  Fabric(Family family, uint32_t hosts) : Interface(LinkType::infiniband, family, workers) {
    for (uint32_t number = 0; number < hosts; ++number) {
      beliefs_[host_link(number)];
      host_asks(number);
    }
    live(10ms);
  }

  void live(Duration time) {
    run(time, [this](const Sent& frame) { deliver(frame); });
  }

  // How many hosts send to each QP.
  std::map<Qpn, int> spread(const IpAddress& address) const {
    std::map<Qpn, int> counts;
    for (const auto& [link, belief] : beliefs_) ++counts[belief.at(address)];
    return counts;
  }

  static std::map<Qpn, int> evenly(int each, uint32_t first = 0x100) {
    return {
        {Qpn{first}, each}, {Qpn{first + 1}, each}, {Qpn{first + 2}, each}, {Qpn{first + 3}, each}};
  }

  int pulls = 0;
  int unicasts = 0;

 private:
  void deliver(const Sent& frame) {
    if (frame.source.is_unspecified() || frame.is_solicitation) return;
    const Qpn qpn = std::get<IpoibAddress>(frame.link.value()).qpn;
    EXPECT_EQ(uint32_t(qpn) % 0x100, frame.worker);
    if (frame.to) {
      ++unicasts;
      beliefs_[*frame.to][frame.source] = qpn;
      return;
    }
    ++pulls;
    for (auto& [link, belief] : beliefs_) belief[frame.source] = qpn;
  }

  std::map<LinkAddress, std::map<IpAddress, Qpn>> beliefs_;
};

class Steered : public testing::TestWithParam<Family> {};
INSTANTIATE_TEST_SUITE_P(Resolver, Steered, testing::Values(Family::ipv4, Family::ipv6));

TEST_P(Steered, AnswersAndProbesKeepPeersSpread) {
  Fabric fabric(GetParam(), 8);
  EXPECT_EQ(fabric.spread(fabric.own), Fabric::evenly(2));
  fabric.all_in_use = true;
  fabric.live(2200ms);
  EXPECT_EQ(fabric.unicasts, 16);
  EXPECT_EQ(fabric.spread(fabric.own), Fabric::evenly(2));
}

TEST_P(Steered, OnePortHasOneWorkerAndAVacancyIsFilledFirst) {
  Fabric fabric(GetParam(), 4);
  fabric.receive({Kind::request, fabric.host(50), fabric.own, fabric.host_link(2, 0x99)});
  EXPECT_EQ(fabric.sent.at(0).worker, 2U);
  fabric.receive({Kind::announcement, fabric.host(1), fabric.host(1), fabric.host_link(0)});
  fabric.host_asks(60);
  EXPECT_EQ(fabric.resolver.worker_of(fabric.host_link(60)), 1U);
}

TEST(Steering, ResolvingByIpv6PullsNobodyAndSteersTheNewPeer) {
  Fabric fabric(Family::ipv6, 3);
  fabric.resolve(fabric.host(3));
  fabric.receive({Kind::answer, fabric.host(3), fabric.sent.at(0).source, fabric.host_link(3)});
  EXPECT_EQ(fabric.sent.at(1).kind, Kind::announcement);
  fabric.live(1s);
  EXPECT_EQ(fabric.pulls, 0);
  EXPECT_EQ(fabric.unicasts, 3 + 1);
  EXPECT_EQ(fabric.spread(fabric.own), Fabric::evenly(1));
}

TEST_P(Steered, FailoverAddressIsBroadcastThenSpread) {
  Fabric fabric(GetParam(), 8);
  const IpAddress shared = fabric.host(99);
  fabric.resolver.add_address(IpPrefix::host(shared), fabric.now);
  fabric.live(10ms);
  EXPECT_EQ(fabric.spread(shared).at(Qpn{0x100}), 8);
  fabric.live(5s);
  EXPECT_EQ(fabric.spread(shared), Fabric::evenly(2));
}

TEST_P(Steered, NewQueuePairsAreSpreadAtABoundedPace) {
  Fabric fabric(GetParam(), 4000);
  fabric.unicasts = 0;
  fabric.resolver.set_own_addresses(fabric.own_links(workers, 0x200), fabric.now);
  fabric.live(1s);
  EXPECT_LE(fabric.unicasts, 2000);
  fabric.live(6s);
  EXPECT_EQ(fabric.spread(fabric.own), Fabric::evenly(1000, 0x200));
}

TEST_P(Steered, FewerWorkersTakeOverEveryPeer) {
  Fabric fabric(GetParam(), 8);
  fabric.resolver.set_own_addresses(fabric.own_links(2), fabric.now);
  fabric.live(5s);
  EXPECT_EQ(fabric.spread(fabric.own), (std::map<Qpn, int>{{Qpn{0x100}, 4}, {Qpn{0x101}, 4}}));
}

TEST_P(Steered, AConnectingPeerIsOnlyEverToldTheFirstQpn) {
  const auto flagged = [](LinkAddress link) {
    std::get<IpoibAddress>(link).flags = IpoibAddress::accepts_connections;
    return link;
  };
  Interface link(LinkType::infiniband, GetParam(), workers);
  std::vector<LinkAddress> own = link.own_links(workers);
  std::ranges::transform(own, own.begin(), flagged);
  link.resolver.set_own_addresses(own, link.now);
  for (uint32_t number = 0; number < workers; ++number) {
    link.receive({Kind::request, link.host(number), link.own, flagged(link.host_link(number))});
    EXPECT_EQ(link.resolver.worker_of(link.host_link(number)), number);
  }
  link.resolve(link.host(99));
  link.run(5s);
  for (const Sent& frame : link.take_sent()) EXPECT_EQ(frame.link.value_or(own[0]), own[0]);

  link.host_asks(1);
  EXPECT_EQ(link.sent.at(0).link, own[1]) << "the same port in datagram mode";
}

TEST(Steering, PortsThatAreNoNeighboursAreSpreadToo) {
  const Interface link(LinkType::infiniband, Family::ipv4, workers);
  std::array<int, workers> counts{};
  for (uint32_t number = 0; number < 2000; ++number) {
    ++counts.at(link.resolver.worker_of(link.host_link(number)));
  }
  for (const int count : counts) EXPECT_NEAR(count, 500, 100);
}

TEST(Locks, AreRenewedOnlyForActivePeersAndWhileRequestsAreSent) {
  Fabric fabric(Family::ipv4, 8);
  fabric.in_use = {fabric.host(0), fabric.host(1)};
  std::vector<Sent> renewals;
  const auto network = [&](const Sent& frame) {
    if (frame.kind == Kind::announcement) renewals.push_back(frame);
    if (fabric.in_use.contains(frame.target)) {
      fabric.receive({Kind::answer, frame.target, fabric.own, frame.to});
    }
  };
  fabric.run(70s, network);
  EXPECT_TRUE(renewals.empty());
  fabric.resolve(fabric.host(99));
  const Instant last_request = fabric.now + 2s;
  fabric.run(20s, network);
  ASSERT_FALSE(renewals.empty());
  for (const Sent& frame : renewals) {
    EXPECT_EQ(frame.to, fabric.host_link(1));
    EXPECT_EQ(frame.worker, 1U);
    EXPECT_LE(frame.at, last_request + 5s);
  }
}

TEST(Locks, AreNotRenewedForAnAddressThatWasRemovedOrTakenOver) {
  for (const bool is_removed : {true, false}) {
    Fabric fabric(Family::ipv4, 400);
    fabric.resolve(fabric.host(999));
    fabric.run(10ms);
    ASSERT_LT(fabric.take_sent().size(), 600U) << "the round must still be under way";
    if (is_removed) {
      fabric.resolver.remove_address({fabric.own, fabric.prefix_length});
    } else {
      fabric.receive({Kind::announcement, fabric.own, fabric.own, fabric.host_link(500)});
    }
    fabric.run(900ms);
    EXPECT_TRUE(fabric.sent.empty());
  }
}

}  // namespace
}  // namespace ipoib::neighbour
