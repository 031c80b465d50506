#include <atomic>
#include <numeric>
#include <thread>

#include "rig.hpp"

namespace ipoib::hca::soft {
namespace {

class BenchmarkPath : public SoftTest {
 protected:
  static Frame counting(size_t length) {
    Frame bytes(length);
    std::iota(bytes.begin(), bytes.end(), uint8_t(length));
    return bytes;
  }

  const HostIndex host = fabric.add_host(host_spec(2));
  const Frame packet = ping(ip("198.51.100.7"), ip("192.0.2.2"));
};

TEST_F(BenchmarkPath, AGeneratorCyclesThroughItsDatagramsUpToTheLimit) {
  Source source{.limit = 1000};
  for (uint16_t length = 0; length < 130; ++length) {
    source.datagrams.push_back({counting(length), Lid{length}, Qpn{length}});
  }
  fabric.generate(0, a->qpn(), source);
  size_t seen = 0;
  for (auto burst = a->receive(); !burst.empty(); burst = a->receive()) {
    for (const Arrival& arrival : burst) {
      const Datagram& expected = source.datagrams[seen++ % source.datagrams.size()];
      ASSERT_EQ(arrival.frame, expected.bytes);
      ASSERT_EQ(Lid{arrival.wc.slid}, expected.source_lid);
      ASSERT_EQ(Qpn{arrival.wc.src_qp}, expected.source_qpn);
    }
  }
  EXPECT_EQ(seen, 1000);
  EXPECT_EQ(fabric.counts(0).generated, 1000);
}

TEST_F(BenchmarkPath, AGeneratorCanCopyOnlyHeadersAndLetsOtherPacketsIn) {
  Frame expected = counting(1500);
  fabric.generate(0, a->qpn(), {.datagrams = {{expected}}, .headers_only = true});
  b->send(b->request(hello, *a));
  const auto arrivals = a->receive();
  std::fill(expected.begin() + 68, expected.end(), 0);
  EXPECT_EQ(arrivals.at(0).frame, hello);
  EXPECT_EQ(arrivals.at(1).frame, expected);
  fabric.set_link(0, false);
  EXPECT_TRUE(a->receive().empty());
}

TEST_F(BenchmarkPath, AGeneratorFeedsAnRcQpAndChecksBuffers) {
  const auto rc = a->create_qp(IBV_QPT_RC);
  a->connect(*rc, b->lid(), Qpn{5}, 0);
  fabric.generate(0, Qpn{rc->qp_num}, {{{hello}}});
  EXPECT_EQ(a->receive(0).at(0).frame, hello);
  fabric.generate(0, Qpn{rc->qp_num}, {{{Frame(5000)}}});
  EXPECT_EQ(a->receive(0).at(0).wc.status, IBV_WC_LOC_LEN_ERR);
  expect_misuse("too small");
}

TEST_F(BenchmarkPath, ASinkCountsAndSamplesIpButPassesArp) {
  fabric.sink(SinkOptions{.sample_one_in = 4});
  for (int i = 0; i < 10; ++i) a->send_to_host(host, packet);
  a->send_to_host(host, frame_of(ArpPacket{.sender_link = a->address(),
                                           .sender_ip = ip("192.0.2.1"),
                                           .target_ip = ip("192.0.2.2")}));
  wait(10ms);
  EXPECT_EQ(a->receive().size(), 1);
  EXPECT_EQ(fabric.counts(0, a->qpn()).sunk, 10);
  const auto samples = fabric.take_samples();
  ASSERT_EQ(samples.size(), 2);
  EXPECT_EQ(samples[1].bytes, packet);
}

TEST_F(BenchmarkPath, ASinkCountsNothingThatWouldNotArrive) {
  fabric.sink(SinkOptions{});
  const HostStatus status = fabric.host(host);
  const ibv_send_wr good = a->request(packet, &a->ah_to(status.lid), status.address.qpn);
  ibv_send_wr bad = good;
  ++bad.wr.ud.remote_qpn;
  a->send(bad);
  bad = good;
  ++bad.wr.ud.remote_qkey;
  a->send(bad);
  fabric.set_host_online(host, false);
  a->send(good);
  fabric.set_host_online(host, true);
  ++good.sg_list->lkey;
  EXPECT_EQ(a->send(good), IBV_WC_LOC_PROT_ERR);
  expect_misuse("lkey");
  --good.sg_list->lkey;
  EXPECT_EQ(a->send(good), IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(fabric.counts(0).sunk, 0);
}

// Mainly for the thread sanitiser.
TEST_F(BenchmarkPath, WorkersRunWhileTheFabricChanges) {
  constexpr int rounds = 2000;
  fabric.sink(SinkOptions{.sample_one_in = 16});
  fabric.generate(0, a->qpn(), {.datagrams = {{packet}}, .limit = rounds});
  const HostStatus status = fabric.host(host);
  std::atomic<int> running = 2;
  const auto work = [&](Node& node, Node& peer) {
    const ibv_send_wr to_peer = node.request(packet, peer);
    const ibv_send_wr to_host = node.request(packet, &node.ah_to(status.lid), status.address.qpn);
    for (int i = 0; i < rounds; ++i) {
      node.send(to_peer);
      node.send(to_host);
      for (const Arrival& arrival : node.receive()) EXPECT_EQ(arrival.frame, packet);
    }
    --running;
  };
  const std::jthread first([&] { work(*a, *b); });
  const std::jthread second([&] { work(*b, *a); });
  while (running != 0) {
    if (fabric.host_count() < 200) fabric.add_host(host_spec(fabric.host_count() + 2));
    fabric.take_samples();
    fabric.restart_sm();
    wait(10ms);
    std::this_thread::sleep_for(100us);
  }
  EXPECT_EQ(fabric.counts(0).sunk + fabric.counts(1).sunk, 2 * rounds);
}

}  // namespace
}  // namespace ipoib::hca::soft
