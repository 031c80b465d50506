#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <set>

#include "bench/traffic/flow_window.hpp"
#include "bench/traffic/histogram.hpp"
#include "bench/traffic/pacer.hpp"
#include "bench/traffic/search.hpp"
#include "bench/traffic/test_packet.hpp"
#include "protocol/wire/icmp.hpp"

namespace ipoib::bench {
namespace {

// Three stages in a row, each of which passes so many packets a second.
struct Capacities {
  double generator = 1e7;
  double path = 1e9;
  double receiver = 1e9;
  bool receiver_counts_drops = true;

  Trial operator()(double offered) const {
    const double sent = offered == unpaced ? generator : std::min(offered, generator);
    const auto arrived = uint64_t(std::min(sent, path));
    Trial trial{.offered = offered,
                .sent = uint64_t(sent),
                .received = std::min(arrived, uint64_t(receiver))};
    if (receiver_counts_drops) trial.receive_drops = arrived - trial.received;
    trial.receiver_overrun = !receiver_counts_drops && arrived > trial.received;
    return trial;
  }
};

Conclusion search(const std::function<Trial(double)>& run, const SearchRange& range = {}) {
  std::vector<Trial> trials;
  while (const std::optional<double> rate = next_rate(trials, range)) {
    trials.push_back(run(*rate));
    if (trials.size() > 30) throw std::runtime_error("the search does not end");
  }
  return conclude(trials);
}

TEST(Search, FindsThePathsCapacityToTheResolutionAndNeverMore) {
  for (const double capacity : {150.0, 31'337.0, 2.5e6, 9.99e6}) {
    const Conclusion found = search(Capacities{.path = capacity});
    EXPECT_LE(found.rate, capacity);
    EXPECT_GE(found.rate, capacity * 0.985);
    EXPECT_EQ(found.limit, Limit::path);
  }
}

TEST(Search, ReportsWhatArrivedWhenTheGeneratorIsTheLimit) {
  for (const double max_rate : {unpaced, 5e6}) {
    const Conclusion found = search(Capacities{.generator = 1e6}, {.max_rate = max_rate});
    EXPECT_EQ(found.rate, 1e6);
    EXPECT_EQ(found.limit, Limit::generator);
  }
}

TEST(Search, DoesNotBlameThePathForTheReceiver) {
  for (const bool counts : {true, false}) {
    const Conclusion found =
        search(Capacities{.path = 3e6, .receiver = 1e6, .receiver_counts_drops = counts});
    EXPECT_NEAR(found.rate, 0.995e6, 0.005e6);
    EXPECT_EQ(found.limit, Limit::receiver);
  }
}

TEST(Search, BlamesThePathWhenTheReceiverFailsOnlyAtHigherRates) {
  EXPECT_EQ(search(Capacities{.path = 1e6, .receiver = 2e6}).limit, Limit::path);
}

TEST(Search, NamesNoLimitIfTheHighestRateAskedForPasses) {
  const Conclusion found = search(Capacities{}, {.max_rate = 5000});
  EXPECT_EQ(found.rate, 5000);
  EXPECT_EQ(found.limit, Limit::none);
}

TEST(Search, FindsNoRateOnAPathThatAlwaysLosesOnePacket) {
  const Conclusion found = search([](double offered) {
    Trial trial = Capacities{}(offered);
    --trial.received;
    return trial;
  });
  EXPECT_EQ(found.rate, 0);
  EXPECT_EQ(found.limit, Limit::path);
}

TEST(Search, EndsIfNothingCanBeSent) {
  const Conclusion found = search(Capacities{.generator = 0});
  EXPECT_EQ(found.rate, 0);
  EXPECT_EQ(found.limit, Limit::generator);
}

TEST(Search, DoesNotCountADeepQueueAsSpeed) {
  const Trial queued{.offered = 1000, .arrival_seconds = 2, .sent = 1000, .received = 1000};
  EXPECT_EQ(conclude({&queued, 1}).rate, 500);
}

using Arrival = FlowWindow::Arrival;

TEST(FlowWindow, TellsReorderingFromDuplicates) {
  FlowWindow flow;
  EXPECT_EQ(flow.record(1), Arrival::in_order);
  EXPECT_EQ(flow.record(5), Arrival::in_order);
  EXPECT_EQ(flow.record(0), Arrival::reordered);
  EXPECT_EQ(flow.record(0), Arrival::duplicate);
  EXPECT_EQ(flow.record(5), Arrival::duplicate);
  EXPECT_EQ(flow.record(4), Arrival::reordered);
  EXPECT_EQ(flow.record(6), Arrival::in_order);
}

TEST(FlowWindow, ForgetsWhatLeavesTheWindow) {
  FlowWindow flow;
  for (uint32_t i = 0; i < 10; ++i) flow.record(i);
  flow.record(FlowWindow::size + 5);
  EXPECT_EQ(flow.record(FlowWindow::size + 3), Arrival::reordered);
  EXPECT_EQ(flow.record(6), Arrival::duplicate);
  EXPECT_EQ(flow.record(5), Arrival::too_late);
}

TEST(FlowWindow, AGapIsForgottenOnceItHasLeftTheWindow) {
  FlowWindow flow;
  for (uint32_t i = 1; i < 3 * FlowWindow::size; ++i) ASSERT_EQ(flow.record(i), Arrival::in_order);
  EXPECT_EQ(flow.record(2 * FlowWindow::size), Arrival::duplicate);
}

TEST(FlowWindow, FollowsSequenceNumbersRoundTheWrap) {
  FlowWindow flow;
  for (const uint32_t sequence : {0x7000'0000U, 0xe000'0000U, 0xffff'fffeU, 1U}) {
    EXPECT_EQ(flow.record(sequence), Arrival::in_order);
  }
  EXPECT_EQ(flow.record(0xffff'ffff), Arrival::reordered);
  EXPECT_EQ(flow.record(0xffff'fffe), Arrival::duplicate);
}

TEST(Histogram, IsWithinItsErrorAtEveryScale) {
  for (const uint64_t unit : {1, 37, 1000, 100'000'000}) {
    Histogram odd;
    Histogram even;
    for (uint64_t i = 1; i <= 10'000; ++i) (i % 2 != 0 ? odd : even).add(i * unit);
    odd.merge(even);
    for (const auto& [one_in, rank] : {std::pair{2, 5000}, {100, 9900}, {1000, 9990}}) {
      EXPECT_GE(odd.tail(one_in).value(), rank * unit);
      EXPECT_LE(double(odd.tail(one_in).value()), double(rank * unit) * 1.008);
    }
  }
}

TEST(Histogram, GivesNoPercentileThatItHasTooFewSamplesFor) {
  Histogram histogram;
  EXPECT_EQ(histogram.summary(), Latency{});
  for (int i = 0; i < 999; ++i) histogram.add(2000);
  EXPECT_EQ(histogram.summary(), (Latency{2, 2, 2, std::nullopt, 2}));
}

TEST(Histogram, HoldsAnyValue) {
  Histogram histogram;
  histogram.add(0);
  histogram.add(UINT64_MAX);
  EXPECT_EQ(histogram.tail(2), 0U);
  EXPECT_EQ(histogram.summary().max, double(Histogram::largest) / 1000);
}

TEST(Pacer, SendsTheRateAndThenStops) {
  Pacer pacer(10'000, 1s, 32);
  unsigned sent = 0;
  for (Duration now{}; now < 2s; now += 70us) {
    const unsigned due = pacer.take(now);
    EXPECT_LE(due, 1U);
    sent += due;
  }
  EXPECT_EQ(sent, 10'000U);
}

TEST(Pacer, DoesNotMakeUpForAStall) {
  Pacer pacer(10'000, 1s, 32);
  EXPECT_EQ(pacer.take(500ms), 32U);
  EXPECT_EQ(pacer.take(500ms), 0U);
}

TEST(Pacer, SendsWholeBurstsWhenUnpaced) {
  Pacer pacer(unpaced, 1s, 32);
  EXPECT_EQ(pacer.take(0s), 32U);
  EXPECT_EQ(pacer.take(1s), 0U);
}

class TestPackets : public testing::TestWithParam<std::pair<const char*, const char*>> {
 protected:
  TestPackets() { Stamper(model).stamp(sent.data(), 123, 45, 6); }

  bool is_accepted(Bytes packet) const {
    return model.read_stamp(packet) && model.has_intact_head(packet) &&
           model.has_intact_fill(packet.first(100), 0) &&
           model.has_intact_fill(packet.subspan(100), 100);
  }

  IpAddress source = IpAddress::parse(GetParam().first).value();
  IpAddress destination = IpAddress::parse(GetParam().second).value();
  size_t header_size = ip_header_size(source.family());
  TestPacket model{source, destination, 201, 9};
  std::vector<uint8_t> sent{model.bytes().begin(), model.bytes().end()};
};

TEST_P(TestPackets, AreValidUdp) {
  ASSERT_EQ(length_of(sent), 183U);
  const Bytes udp = Bytes(sent).subspan(header_size);
  EXPECT_TRUE(
      pseudo_header_sum(source, destination, ip_protocol::udp, udp.size()).add(udp).is_valid());
  EXPECT_EQ(load<UdpHeader>(udp.data()).source_port, first_flow_port + 6);
  EXPECT_EQ(model.read_stamp(sent)->sequence, 45U);
}

TEST_P(TestPackets, ShowAChangeToAnyByteAfterTheIpHeader) {
  ASSERT_TRUE(is_accepted(sent));
  for (size_t i = header_size; i < sent.size(); ++i) {
    std::vector<uint8_t> damaged = sent;
    damaged[i] ^= 0x10;
    EXPECT_FALSE(is_accepted(damaged)) << "byte " << i;
  }
}

TEST_P(TestPackets, MatchTheirPatternUnlessMoreThanARouterHasChangedThem) {
  const std::set<size_t> routers_own =
      source.is_v4() ? std::set<size_t>{1, 4, 5, 8, 10, 11} : std::set<size_t>{1, 2, 3, 7};
  for (const unsigned frame_size : {smallest_frame(source.family()), 83U, 201U}) {
    for (const bool reflected : {false, true}) {
      const TestPacket packet(source, destination, frame_size, 9);
      const IntactPattern pattern(packet, reflected);
      const size_t length = packet.bytes().size();
      std::vector<uint8_t> buffer(256, 0xaa);
      Stamper(packet).copy_to(buffer.data());
      Stamper(packet).stamp(buffer.data(), INT64_MAX - 5, UINT32_MAX, max_flows - 1);
      if (reflected) reflect(buffer);
      ASSERT_TRUE(packet.has_intact_head(buffer));
      EXPECT_FALSE(pattern.matches(buffer.data(), length + 1));
      EXPECT_FALSE(IntactPattern(packet, !reflected).matches(buffer.data(), length));
      for (size_t i = 0; i < buffer.size(); ++i) {
        buffer[i] ^= 0x10;
        EXPECT_EQ(pattern.matches(buffer.data(), length), i >= length || routers_own.contains(i))
            << "byte " << i << " of " << length;
        buffer[i] ^= 0x10;
      }
    }
  }
}

TEST_P(TestPackets, AreIgnoredByAnotherTrial) {
  EXPECT_FALSE(TestPacket(source, destination, 201, 10).read_stamp(sent));
}

TEST_P(TestPackets, AreReflectedOnce) {
  ASSERT_TRUE(reflect(sent));
  EXPECT_EQ(source_of(sent), destination);
  EXPECT_EQ(destination_of(sent), source);
  EXPECT_TRUE(is_accepted(sent));
  EXPECT_FALSE(reflect(sent));
}

TEST_P(TestPackets, LearnTheMtuFromTooBigAlone) {
  std::array<uint8_t, 1280> error{};
  write_icmp_error(error, IcmpError::too_big, 1400, destination, sent);
  EXPECT_EQ(reported_mtu(error), 1400U);
  write_icmp_error(error, IcmpError::host_unreachable, 0, destination, sent);
  EXPECT_FALSE(reported_mtu(error));
  EXPECT_FALSE(reported_mtu(sent));
}

INSTANTIATE_TEST_SUITE_P(BothVersions, TestPackets,
                         testing::Values(std::pair{"192.0.2.2", "198.51.100.2"},
                                         std::pair{"2001:db8:1::2", "2001:db8:2::2"}));

}  // namespace
}  // namespace ipoib::bench
