#include "built_in.hpp"

#include <gmock/gmock.h>
#include <rte_bus_vdev.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include "base/error.hpp"
#include "ethernet/framer.hpp"
#include "host/host_sender.hpp"
#include "packets.hpp"
#include "support/pool_test.hpp"

namespace ipoib {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr MacAddress peer{{0x02, 0x11, 0x22, 0x33, 0x44, 0x55}};
constexpr InterfaceId plain = 3;
constexpr InterfaceId tenant = 200;
constexpr uint16_t tenant_vlan = 0x123;

// `words` are the EtherType, after any tag.
ByteVector frame(const MacAddress& to, const MacAddress& from, const std::vector<Be16>& words,
                 const ByteVector& payload) {
  ByteVector bytes = ByteVector{} + bytes_of(to) + bytes_of(from);
  for (const Be16& word : words) bytes = bytes + bytes_of(word);
  return bytes + payload;
}

class EthernetOnRings : public PoolTest {
 protected:
  static constexpr unsigned ring_size = 8;

  EthernetOnRings() {
    rte_ring* receiving = in_.get();
    rte_ring* sending = out_.get();
    rte_eth_from_rings("wire", &receiving, 1, &sending, 1, 0);
    port = make_ethernet_port({.device = "net_ring_wire", .mtu = 9000, .workers = 2});
    port->add_interface(plain);
    port->add_interface(tenant, tenant_vlan);
    port->start(std::array{context(), context()});
  }
  ~EthernetOnRings() override {
    while (!sent().empty()) continue;
    port.reset();
    rte_vdev_uninit("net_ring_wire");
  }

  // Null if the port drops it.
  rte_mbuf* receive(const ByteVector& bytes, uint64_t flags = 0, uint16_t tag = 0) {
    rte_mbuf* packet = make_packet(bytes, pool());
    packet->ol_flags = flags;
    packet->vlan_tci = tag;
    rte_ring_enqueue(in_.get(), packet);
    const std::vector<rte_mbuf*> packets = receive_from(port->queue(0));
    return packets.size() == 1 ? packets[0] : nullptr;
  }

  void expect_packet(rte_mbuf* packet, InterfaceId interface, uint32_t kind) const {
    ASSERT_NE(packet, nullptr);
    EXPECT_EQ(packet->port, interface);
    EXPECT_EQ(packet->packet_type, kind);
    EXPECT_EQ(packet->pkt_len, payload.size());
    EXPECT_EQ(consume(packet), payload);
  }

  void expect_drop(const ByteVector& bytes, Drop reason, uint64_t flags = 0) {
    const uint64_t before = drops[reason];
    EXPECT_EQ(receive(bytes, flags), nullptr);
    EXPECT_EQ(drops[reason], before + 1) << name_of(reason);
  }

  unsigned send(InterfaceId interface, rte_mbuf* packet) {
    return send_on(port->queue(0), {packet}, interface, NextHop::ethernet(peer, 9000));
  }

  ByteVector sent() {
    void* packet = nullptr;
    if (rte_ring_dequeue(out_.get(), &packet) != 0) return {};
    EXPECT_EQ(static_cast<rte_mbuf*>(packet)->ol_flags, 0U);
    return consume(static_cast<rte_mbuf*>(packet));
  }

  ByteVector to_us(const std::vector<Be16>& words) const {
    return frame(port->mac(), peer, words, payload);
  }

  std::unique_ptr<EthernetPort> port;
  ByteVector payload = pattern(100);

 private:
  using Ring = Handle<rte_ring, rte_ring_free>;
  Ring in_{rte_ring_create("in", ring_size, 0, RING_F_EXACT_SZ)};
  Ring out_{rte_ring_create("out", ring_size, 0, RING_F_EXACT_SZ)};
};

TEST_F(EthernetOnRings, AFullQueueToTheHostKeepsWhatIsVital) {
  uint16_t id = 0;
  ASSERT_EQ(rte_eth_dev_get_port_by_name("net_ring_wire", &id), 0);
  HostSender sender(id, 0);
  std::array<rte_mbuf*, ring_size + 3> frames{};
  for (size_t i = 0; i < frames.size(); ++i) frames[i] = make_packet(pattern(60 + i), pool());
  frames[ring_size + 1]->packet_type |= kind_vital;
  EXPECT_EQ(sender.send(frames, drops), ring_size + 1);
  EXPECT_EQ(drops[Drop::send_queue_full], 2U);
  while (!sent().empty()) continue;
  sender.send_kept();
  EXPECT_EQ(sent().size(), 60 + ring_size + 1);
}

TEST_F(EthernetOnRings, DescribesTheDevice) {
  EXPECT_EQ(port->queue_count(), 1U);
  EXPECT_EQ(port->driver(), "net_ring");
  EXPECT_TRUE(port->link_up());
}

TEST_F(EthernetOnRings, ClassifiesFrames) {
  expect_packet(receive(to_us({0x0800})), plain, kind_ipv4);
  expect_packet(receive(to_us({0x86dd})), plain, kind_ipv6);
  expect_packet(receive(frame(MacAddress::broadcast(), peer, {0x0806}, payload)), plain,
                kind_arp | kind_link_multicast);
}

TEST_F(EthernetOnRings, FindsTheInterfaceByTag) {
  expect_packet(receive(to_us({0x8100, 0xe000 | tenant_vlan, 0x86dd})), tenant, kind_ipv6);
  expect_packet(receive(to_us({0x0800}), RTE_MBUF_F_RX_VLAN_STRIPPED, tenant_vlan), tenant,
                kind_ipv4);
  expect_packet(receive(to_us({0x8100, 0xe000, 0x0800})), plain, kind_ipv4);
}

TEST_F(EthernetOnRings, NamesEachDrop) {
  expect_drop(frame(peer, peer, {0x0800}, payload), Drop::other_host);
  expect_drop(to_us({0x88cc}), Drop::unknown_ether_type);
  expect_drop(to_us({0x8100, tenant_vlan, 0x8100, 5, 0x0800}), Drop::unknown_ether_type);
  expect_drop(to_us({0x8100, 7, 0x0800}), Drop::unknown_vlan);
  expect_drop(to_us({0x0800}), Drop::bad_ip_checksum, RTE_MBUF_F_RX_IP_CKSUM_BAD);
  expect_drop(pattern(13), Drop::truncated_frame);
  expect_drop(frame(port->mac(), peer, {0x8100, tenant_vlan}, {}), Drop::truncated_frame);
}

TEST_F(EthernetOnRings, LeavesWholeWhatItsInterfaceAsksFor) {
  const auto expect_whole = [&](rte_mbuf* packet, InterfaceId interface, const ByteVector& bytes) {
    ASSERT_NE(packet, nullptr);
    EXPECT_EQ(packet->port, interface);
    EXPECT_TRUE(is_frame(packet));
    EXPECT_EQ(consume(packet), bytes);
  };
  const ByteVector for_other = frame(peer, peer, {0x0800}, payload);
  const ByteVector in_other_vlan = to_us({0x8100, 7, 0x0800});
  port->set_reception(plain, {.whole = WholeFrames::other_types});
  port->set_reception(tenant, {.whole = WholeFrames::other_types});
  expect_whole(receive(to_us({0x88cc})), plain, to_us({0x88cc}));
  expect_whole(receive(to_us({0x8100, tenant_vlan, 0x88cc})), tenant, to_us({0x88cc}));
  expect_drop(for_other, Drop::other_host);
  expect_drop(in_other_vlan, Drop::unknown_vlan);

  port->set_reception(plain, {.whole = WholeFrames::stacked});
  expect_whole(receive(for_other), plain, for_other);
  expect_whole(receive(in_other_vlan), plain, in_other_vlan);
  expect_whole(receive(to_us({0x0800}), RTE_MBUF_F_RX_VLAN_STRIPPED, 7), plain, in_other_vlan);
  expect_drop(frame(peer, peer, {0x8100, tenant_vlan, 0x0800}, payload), Drop::other_host);
  expect_packet(receive(to_us({0x0800})), plain, kind_ipv4);

  port->set_reception(plain, {.whole = WholeFrames::all});
  expect_whole(receive(to_us({0x0800})), plain, to_us({0x0800}));
}

TEST_F(EthernetOnRings, SendsWholeFramesOnlyInTheirOwnVlan) {
  const auto whole = [&](const std::vector<Be16>& words) {
    return packet_of(frame(peer, peer, words, payload), kind_frame, pool());
  };
  send(tenant, whole({0x88cc}));
  EXPECT_EQ(sent(), frame(peer, peer, {0x8100, tenant_vlan, 0x88cc}, payload));
  send(plain, whole({0x8100, 7, 0x0800}));
  EXPECT_EQ(sent(), frame(peer, peer, {0x8100, 7, 0x0800}, payload));
  EXPECT_EQ(send(plain, whole({0x8100, tenant_vlan, 0x0800})), 0U);
  EXPECT_EQ(drops[Drop::partition_isolation], 1U);
}

TEST_F(EthernetOnRings, EachInterfaceMayHaveAMacOfItsOwn) {
  constexpr MacAddress own{{0x02, 0, 0, 0, 0, 0x99}};
  ASSERT_TRUE(port->set_reception(tenant, {.mac = own}));
  expect_packet(receive(frame(own, peer, {0x8100, tenant_vlan, 0x0800}, payload)), tenant,
                kind_ipv4);
  expect_drop(to_us({0x8100, tenant_vlan, 0x0800}), Drop::other_host);
  expect_drop(frame(own, peer, {0x0800}, payload), Drop::other_host);
  send(tenant, packet_of(payload, kind_ipv4, pool()));
  EXPECT_EQ(sent(), frame(peer, own, {0x8100, tenant_vlan, 0x0800}, payload));
}

TEST_F(EthernetOnRings, PassesChecksumsThatTheDeviceDidNotFindWrong) {
  for (const uint64_t verdict : {RTE_MBUF_F_RX_IP_CKSUM_GOOD, RTE_MBUF_F_RX_IP_CKSUM_NONE}) {
    expect_packet(receive(to_us({0x0800}), verdict), plain, kind_ipv4);
  }
}

TEST_F(EthernetOnRings, ARemovedInterfaceCarriesNothing) {
  EXPECT_THROW(port->add_interface(9), Error);
  EXPECT_THROW(port->add_interface(9, 4095), Error);
  port->remove_interface(plain);
  expect_drop(to_us({0x0800}), Drop::unknown_vlan);
  EXPECT_EQ(send(plain, packet_of(payload, kind_ipv4, pool())), 0U);
  EXPECT_EQ(drops[Drop::interface_down], 1U);
  port->add_interface(9);
  expect_packet(receive(to_us({0x0800})), 9, kind_ipv4);
}

TEST_F(EthernetOnRings, WritesHeadersAndTags) {
  rte_mbuf* packet = packet_of(payload, kind_ipv6 | kind_link_multicast, pool());
  packet->ol_flags = RTE_MBUF_F_RX_IP_CKSUM_GOOD | RTE_MBUF_F_TX_VLAN;
  send(plain, packet);
  EXPECT_EQ(sent(), frame(peer, port->mac(), {0x86dd}, payload));
  send(tenant, packet_of(payload, kind_ipv4, pool()));
  EXPECT_EQ(sent(), frame(peer, port->mac(), {0x8100, tenant_vlan, 0x0800}, payload));
}

TEST_F(EthernetOnRings, PadsARuntWithZeros) {
  rte_mbuf* packet = packet_of(payload, kind_arp, pool());
  truncate(packet, 28);
  send(plain, packet);
  EXPECT_EQ(sent(), frame(peer, port->mac(), {0x0806}, pattern(28) + ByteVector(18)));
}

TEST_F(EthernetOnRings, CarriesChainsUpToTheMtu) {
  payload = pattern(9000);
  expect_packet(receive(to_us({0x0800})), plain, kind_ipv4);
  send(plain, packet_of(payload, kind_ipv4, pool()));
  EXPECT_EQ(sent(), frame(peer, port->mac(), {0x0800}, payload));
  EXPECT_EQ(send(plain, packet_of(pattern(9001), kind_ipv4, pool())), 0U);
  EXPECT_EQ(drops[Drop::frame_too_long], 1U);
}

TEST_F(EthernetOnRings, CopiesOfOnePacketGetTheirOwnHeaders) {
  rte_mbuf* original = packet_of(payload, kind_ipv4, pool());
  rte_mbuf* clone = rte_pktmbuf_clone(original, pool());
  send(plain, original);
  send(tenant, clone);
  EXPECT_EQ(sent(), frame(peer, port->mac(), {0x0800}, payload));
  EXPECT_EQ(sent(), frame(peer, port->mac(), {0x8100, tenant_vlan, 0x0800}, payload));
}

TEST_F(EthernetOnRings, DropsWhatAFullDeviceRefuses) {
  unsigned taken = 0;
  for (unsigned i = 0; i < ring_size + 3; ++i) {
    taken += send(plain, packet_of(payload, kind_ipv4, pool()));
  }
  EXPECT_EQ(taken, ring_size);
  EXPECT_EQ(drops[Drop::send_queue_full], 3U);
}

TEST_F(EthernetOnRings, ADeviceServesOnePort) {
  EXPECT_THAT([] { make_ethernet_port({.device = "net_ring_wire"}); },
              ThrowsMessage<Error>(HasSubstr("already in use")));
}

using EthernetDevices = PoolTest;

TEST_F(EthernetDevices, ChainsAreJoinedForADeviceThatCannotGather) {
  Framer framer(peer, 9000);
  framer.add_interface(plain, std::nullopt);
  const std::vector packets{packet_of(pattern(9000), kind_ipv4, pool()),
                            packet_of(pattern(200), kind_ipv4, pool())};
  rte_pktmbuf_chain(packets[1], make_packet(pattern(300, 200), pool()));
  PacketBurst burst = burst_of(packets, plain, NextHop::ethernet(peer, 9000));
  ASSERT_EQ(framer.prepend(burst, context(), {.most_segments = 1}), only_packet(1));
  EXPECT_EQ(drops[Drop::too_many_segments], 1U);
  EXPECT_EQ(burst.mbufs[0]->nb_segs, 1);
  EXPECT_EQ(consume(burst.mbufs[0]), frame(peer, peer, {0x0800}, pattern(500)));
}

// Such a device puts whatever it has sent into one pool, without a look at the mbufs.
TEST_F(EthernetDevices, ADeviceThatFreesFastGetsOnlySoleBuffersOfItsPool) {
  Framer framer(peer, 1500);
  framer.add_interface(plain, std::nullopt);
  const Pool foreign = create_pool(7, standard_buffer_bytes, SOCKET_ID_ANY, 0);
  const ByteVector payload = pattern(100);
  const auto entry = [&](rte_mempool* from) {
    return PacketBurst::Entry::of(packet_of(payload, kind_ipv4, from), plain,
                                  NextHop::ethernet(peer, 1500));
  };
  // A burst has the pool of its first packet.
  for (rte_mempool* first : {pool(), foreign.get()}) {
    PacketBurst burst;
    for (rte_mempool* from : {first, pool(), foreign.get()}) burst.add(as_plain(entry(from)));
    burst.add(entry(foreign.get()));
    burst.add(entry(pool()));
    rte_mbuf* shared = burst.mbufs[4];
    rte_mbuf_refcnt_update(shared, 1);

    ASSERT_EQ(framer.prepend(burst, context(), {.frees_fast = true}), burst.all());
    EXPECT_EQ(rte_mempool_in_use_count(foreign.get()), 0U);
    for (rte_mbuf* framed : std::span(burst.mbufs).first(burst.count)) {
      EXPECT_TRUE(framed->pool == pool() && is_sole_buffer(framed));
      EXPECT_EQ(consume(framed), frame(peer, peer, {0x0800}, payload));
    }
    EXPECT_EQ(consume(shared), payload);
  }
}

TEST_F(EthernetDevices, DevargsMakeAPortThatGoesAgain) {
  const unsigned before = rte_eth_dev_count_total();
  for (int round = 0; round < 2; ++round) {
    Drops second;
    const auto owned =
        make_ethernet_port({.device = "net_null7,size=64,copy=1", .workers = 2, .first_worker = 1});
    EthernetPort& port = *owned;
    port.start(std::array{context(), QueueContext{pool(), &second}});
    ASSERT_EQ(port.queue_count(), 2U);
    EXPECT_TRUE(receive_from(port.queue(0)).empty());
    EXPECT_EQ(second[Drop::other_host], burst_capacity);
  }
  EXPECT_EQ(rte_eth_dev_count_total(), before);
}

TEST_F(EthernetDevices, AMissingDeviceIsExplained) {
  EXPECT_THAT([] { make_ethernet_port({.device = "nothing0"}); },
              ThrowsMessage<Error>(HasSubstr("nothing0 is no kernel interface")));
}

}  // namespace
}  // namespace ipoib
