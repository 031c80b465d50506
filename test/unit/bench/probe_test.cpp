#include "bench/traffic/probe.hpp"

#include "support/pool_test.hpp"

namespace ipoib::bench {
namespace {

class Probes : public PoolTest {
 protected:
  static constexpr InterfaceId interface = 3;
  static constexpr unsigned flows = 5;

  ~Probes() override { rte_pktmbuf_free_bulk(packets.data(), packets.size()); }

  static TestPacket packet_of(unsigned frame_size) {
    return {IpAddress::v4(0xc0000202), IpAddress::v4(0xc6336402), frame_size, 9};
  }
  void generate(const TestPacket& packet) {
    Sender sender(packet, Pacer(unpaced, 1h, burst_size), 0, flows);
    ASSERT_EQ(sender.generate(packets.data(), pool(), interface, Clock::now()), burst_size);
  }

  std::array<rte_mbuf*, burst_size> packets{};
};

TEST_F(Probes, TheSinkTakesWhatIsIntactAndLeavesTheRestToBeTold) {
  const TestPacket packet = packet_of(64);
  generate(packet);
  data_of(packets[4])[45] ^= 1;
  packets[7]->port = interface + 1;
  std::swap(packets[10], packets[10 + flows]);
  const auto receiver = std::make_unique<Receiver>(packet, flows, interface, /*reflected=*/false);
  Sink sink;
  sink.add(*receiver);

  EXPECT_EQ(~sink.process(0, packets), 1U << 4 | 1U << 7);
  EXPECT_EQ(sink.process(0, Burst(packets).first(2)), 3U);
  EXPECT_TRUE(receiver->take(packets[4], Clock::now()));
  EXPECT_EQ(receiver->received.value(), burst_size - 2);
  EXPECT_EQ(receiver->reordered, 1U);
  EXPECT_EQ(receiver->duplicates, 2U);
  EXPECT_EQ(receiver->corrupt, 1U);
}

TEST_F(Probes, EachPacketHasTheLatencyOfItsOwnStamp) {
  const TestPacket packet = packet_of(64);
  generate(packet);
  for (unsigned i = 0; i < burst_size; ++i) {
    Stamper(packet).stamp(data_of(packets[i]), i < 15 ? 900 : 800, i, 0);
  }
  const auto receiver = std::make_unique<Receiver>(packet, flows, interface, /*reflected=*/false);
  receiver->take_intact(packets, Instant(1000ns));
  EXPECT_EQ(receiver->latency.summary(), (Latency{0.1, 0.2, std::nullopt, std::nullopt, 0.2}));
  EXPECT_TRUE(receiver->latency.tail(burst_size));
}

TEST_F(Probes, ChainsAreSentAndReceivedToo) {
  const TestPacket packet = packet_of(9018);
  generate(packet);
  const auto receiver = std::make_unique<Receiver>(packet, flows, interface, /*reflected=*/false);
  EXPECT_EQ(receiver->take_intact(packets, Clock::now()), 0U);
  for (const rte_mbuf* arrival : packets) receiver->take(arrival, Clock::now());
  EXPECT_EQ(receiver->received.value(), burst_size);
}

}  // namespace
}  // namespace ipoib::bench
