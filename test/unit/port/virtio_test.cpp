#include "host/virtio_device.hpp"
#include "support/pool_test.hpp"
#include "tcp_flow.hpp"
#include "vhost_peer.hpp"

namespace ipoib {
namespace {

constexpr uint16_t queues = 3;
constexpr InterfaceId host_interface = 7;
constexpr MacAddress host_mac{{0x02, 0, 0, 0, 0, 0x33}};
constexpr size_t mss = 1972;

class Virtio : public PoolTest {
 protected:
  Virtio() : PoolTest(8191) {
    device.start(std::vector(queues, context()));
    peer.await(device, pool());
  }

  std::vector<ByteVector> receive_all(unsigned queue) {
    std::vector<ByteVector> packets;
    std::array<rte_mbuf*, burst_size> burst{};
    while (const unsigned count = device.queue(queue).receive(burst.data())) {
      for (rte_mbuf* packet : Burst(burst).first(count)) {
        EXPECT_EQ(packet->port, host_interface);
        EXPECT_EQ(packet->packet_type,
                  kind_framed | (*data_of(packet) >> 4 == 4 ? kind_ipv4 : kind_ipv6));
        EXPECT_EQ(packet->ol_flags, 0U);
        packets.push_back(consume(packet));
      }
    }
    return packets;
  }

  std::vector<rte_mbuf*> segments(const Flow& flow, size_t count, uint32_t flags = 0) {
    std::vector<rte_mbuf*> packets(count);
    for (size_t i = 0; i < count; ++i) {
      packets[i] = packet_of(flow.packet(i * mss, mss, i, TcpHeader::ack),
                             (flow.ipv6 ? kind_ipv6 : kind_ipv4) | flags, pool());
    }
    return packets;
  }

  unsigned send(unsigned queue, std::vector<rte_mbuf*> packets) {
    return device.queue(queue).send(host_interface, packets, nullptr);
  }

  VhostPeer peer{queues};
  VirtioDevice device{
      peer.back_end(),
      {.interface = host_interface, .mtu = 2044, .mac = host_mac, .workers = queues}};
};

TEST_F(Virtio, EveryQueueSegmentsSuperPackets) {
  for (unsigned queue = 0; queue < queues; ++queue) {
    std::vector<ByteVector> expected;
    for (const Flow& flow : {Flow{}, Flow{.ipv6 = true}}) {
      ASSERT_TRUE(
          peer.send(queue, flow.request(mss), flow.packet(0, 33 * mss, 0, TcpHeader::ack, true)));
      for (size_t i = 0; i < 33; ++i) {
        expected.push_back(flow.packet(i * mss, mss, i, TcpHeader::ack));
      }
    }
    EXPECT_TRUE(receive_all(queue) == expected) << "queue " << queue;
  }
}

TEST_F(Virtio, EveryQueueMergesSegments) {
  for (unsigned queue = 0; queue < queues; ++queue) {
    for (const Flow& flow : {Flow{}, Flow{.ipv6 = true}}) {
      // The driver describes a short chain in another way than a long one.
      for (const size_t count : {2U, burst_size}) {
        EXPECT_EQ(send(queue, segments(flow, count)), count);
        const auto frames = peer.receive(queue);
        ASSERT_EQ(frames.size(), 1U);
        EXPECT_TRUE(frames[0].packet == flow.packet(0, count * mss, 0, TcpHeader::ack, true));
        EXPECT_EQ(frames[0].ethernet.destination, host_mac);
        EXPECT_EQ(frames[0].segment_size, mss);
        EXPECT_TRUE(frames[0].needs_checksum);
      }
    }
  }
}

TEST_F(Virtio, ChecksumsAreFinishedAlsoInATunnelAndInAChain) {
  const Flow flow;
  for (const size_t size : {100, 30001}) {
    const auto tunnelled = [&](bool partial) {
      const ByteVector inner = flow.packet(0, size, 0, TcpHeader::ack, partial);
      ByteVector outer(sizeof(Ipv4Header) + sizeof(UdpHeader));
      write_ip_header(outer, {IpAddress::v4(0xc6336401), IpAddress::v4(0xc6336402),
                              ip_protocol::udp, 64, uint16_t(sizeof(UdpHeader) + inner.size())});
      return outer + inner;
    };
    VnetHeader request = flow.request(0);
    request.segmentation = VnetHeader::none;
    ASSERT_TRUE(peer.send(0, request, flow.packet(0, size, 0, TcpHeader::ack, true)));
    request.checksum_start += sizeof(Ipv4Header) + sizeof(UdpHeader);
    ASSERT_TRUE(peer.send(0, request, tunnelled(true)));
    EXPECT_TRUE(receive_all(0) ==
                (std::vector{flow.packet(0, size, 0, TcpHeader::ack), tunnelled(false)}))
        << size;
  }
}

TEST_F(Virtio, ABadRequestIsOneDrop) {
  const Flow flow;
  const ByteVector packet = flow.packet(0, 10 * mss, 0, TcpHeader::ack, true);
  ASSERT_TRUE(peer.send(0, flow.request(mss), Bytes(packet).first(9 * mss)));
  ASSERT_TRUE(peer.send(0, flow.request(mss), packet));
  EXPECT_EQ(receive_all(0).size(), 10U);
  EXPECT_EQ(drops[Drop::bad_host_offload], 1U);
}

TEST_F(Virtio, PacketsThatOthersHoldAreLeftAsTheyWere) {
  const auto packets = segments(Flow{}, 3);
  rte_mbuf_refcnt_update(packets[1], 1);
  EXPECT_EQ(send(0, packets), 3U);
  const auto frames = peer.receive(0);
  ASSERT_EQ(frames.size(), 3U);
  EXPECT_FALSE(frames[1].needs_checksum);
  EXPECT_EQ(frames[1].packet, Flow{}.packet(mss, mss, 1, TcpHeader::ack));
  EXPECT_EQ(consume(packets[1]), frames[1].packet);
}

TEST_F(Virtio, AHostThatStallsHoldsNoMoreThanThePromisedBuffers) {
  const unsigned before = rte_mempool_in_use_count(pool());
  // With its headers, a run of six is the longest chain that takes only one descriptor.
  constexpr size_t run = 6;
  constexpr size_t offered = 600 * run;
  size_t sent = 0;
  for (size_t i = 0; i < offered / run; ++i) sent += send(0, segments(Flow{}, run));
  EXPECT_LE(rte_mempool_in_use_count(pool()) - before + before / queues,
            VirtioDevice::buffers_needed({}));
  EXPECT_EQ(drops[Drop::send_queue_full], offered - sent);
  size_t payload = 0;
  for (const auto& frame : peer.receive(0)) payload += frame.packet.size() - Flow{}.headers_size();
  EXPECT_EQ(payload, sent * mss);
}

TEST_F(Virtio, AFullRingCountsEachMergedPacketAndKeepsWhatIsVital) {
  while (send(0, segments(Flow{}, burst_size)) != 0) continue;
  EXPECT_EQ(drops[Drop::send_queue_full], burst_size);
  const Flow bgp{.port = 179};
  EXPECT_EQ(send(0, segments(bgp, burst_size, kind_vital)), burst_size);
  EXPECT_EQ(send(0, segments(bgp, 2, kind_vital)), 0U);
  peer.receive(0);
  receive_all(0);
  const auto frames = peer.receive(0);
  ASSERT_EQ(frames.size(), 1U);
  EXPECT_TRUE(frames[0].packet == bgp.packet(0, burst_size * mss, 0, TcpHeader::ack, true));
}

}  // namespace
}  // namespace ipoib
