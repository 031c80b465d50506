// Recovery, whatever the application's lcores are doing meanwhile.
#include <atomic>
#include <thread>

#include "net/arguments.hpp"
#include "net/macs.hpp"
#include "unit/net/net_test.hpp"

namespace ipoib::net {
namespace {

using hca::soft::Faults;

struct Fault {
  const char* name;
  void (*cause)(Faults);
};

void PrintTo(const Fault& fault, std::ostream* out) { *out << fault.name; }

constexpr std::array all_faults{
    Fault{"SmRestarts", [](Faults faults) { faults.restart_sm(); }},
    Fault{"SmMoves", [](Faults faults) { faults.move_sm(); }},
    Fault{"CableIsReplugged",
          [](Faults faults) {
            faults.set_link(0, false);
            std::this_thread::sleep_for(30ms);
            faults.set_link(0, true);
          }},
    Fault{"OurLidChanges", [](Faults faults) { faults.change_lid(0); }},
    Fault{"PkeyMoves", [](Faults faults) { faults.move_pkey(0, default_pkey); }},
    Fault{"QpsBreak", [](Faults faults) { faults.break_qps(0); }},
    Fault{"CqsBreak", [](Faults faults) { faults.break_cqs(0); }},
    Fault{"ASendFails", [](Faults faults) { faults.fail_next_send(0); }},
    Fault{"DeviceVanishes",
          [](Faults faults) {
            faults.set_device_present(0, false);
            std::this_thread::sleep_for(30ms);
            faults.set_device_present(0, true);
          }},
    Fault{"PeersLidChanges", [](Faults faults) { faults.change_host_lid(0); }},
    Fault{"PeerReboots", [](Faults faults) { faults.change_host_qpn(0); }},
};

class Recovery : public NetTest, public testing::WithParamInterface<Fault> {};

TEST_P(Recovery, TrafficResumesWithTheSameMacs) {
  bring_up({.rx_queues = 2, .tx_queues = 2});
  const MacAddress mac = resolve(host(0));
  ASSERT_TRUE(reaches(0, mac));
  GetParam().cause(faults());
  // The application makes no burst call until the link is back.
  std::this_thread::sleep_for(50ms);
  ASSERT_TRUE(wait_until([this] { return link_is_up(); }));
  EXPECT_TRUE(hears(0));
  EXPECT_TRUE(reaches(0, mac));
  EXPECT_TRUE(poll_until([&] { return hears(0).value().header.source == mac; }));
  EXPECT_TRUE(hears(1)) << "a host that must first find us by broadcast";
}

INSTANTIATE_TEST_SUITE_P(Faults, Recovery, testing::ValuesIn(all_faults),
                         [](const auto& test) { return test.param.name; });

using OneWay = NetTest;

TEST_F(OneWay, TrafficFollowsAPeerThatRebootsInSilence) {
  bring_up();
  const MacAddress mac = resolve(host(0));
  ASSERT_TRUE(reaches(0, mac));
  faults().change_host_qpn(0);
  EXPECT_TRUE(reaches(0, mac));
}

using Overruns = NetTest;

TEST_F(Overruns, AreMissedPacketsAndOutlastAStop) {
  bring_up();
  resolve(host(0));
  ASSERT_TRUE(hears(0));
  for (int i = 0; i < 500; ++i) fabric().host_send(0, udp_packet(host(0), own()));
  const uint64_t lost = fabric().lost(hca::soft::Loss::no_buffer);
  ASSERT_GT(lost, 0U);
  EXPECT_TRUE(wait_until([&] { return xstat("rx_drop_receive_ring_full") >= lost; }));
  ASSERT_EQ(rte_eth_dev_stop(port), 0);
  EXPECT_GE(stats().imissed, lost);
  EXPECT_EQ(stats().oerrors, 0U);
  EXPECT_EQ(xstat("rx_drop_own_multicast"), 0U);
}

using Partitions = NetTest;

TEST_F(Partitions, WithNoPkeyItTakesTheOneAtIndexZeroIfTheDefaultHasNoGroup) {
  constexpr Pkey cluster{5};
  ASSERT_EQ(probe("device=soft0"), 0);
  fabric().add_partition({.has_broadcast_group = false});
  faults().move_pkey(0, default_pkey);
  fabric().add_partition({cluster});
  ASSERT_EQ(configure({}), 0);
  start();
  EXPECT_NE(fabric().join_state(0, broadcast_mgid(cluster)), 0);
  EXPECT_FALSE(Arguments::parse("pkey=0x7fff").interface("port").has_automatic_pkey());
}

using Races = NetTest;

TEST_F(Races, RepairsNeedNoBurstCall) {
  bring_up({.rx_queues = 2, .tx_queues = 2});
  resolve(host(0));
  const std::vector<Qpn> before = fabric().qpns(0);
  faults().break_cqs(0);
  EXPECT_TRUE(wait_until([&] {
    const std::vector<Qpn> after = fabric().qpns(0);
    return after.size() == 2 && after[0] > before[1] &&
           fabric().host_neighbour(0, own()).value().qpn == after[0];
  }));
}

TEST_F(Races, EachQueueMayHaveItsOwnLcoreThroughFaults) {
  ASSERT_EQ(probe("device=soft0,embedded_hosts=4,embedded_load=source"), 0);
  ASSERT_EQ(configure({.rx_queues = 2, .tx_queues = 2}), 0);
  polled.clear();
  start();
  fabric().sink(hca::soft::SinkOptions{});
  const MacAddress mac = mac_of(fabric().host(0).address.gid.guid());
  const Buffer packet = udp_packet(own(), host(0));
  std::atomic<uint64_t> taken{0};
  std::atomic<uint64_t> accepted{0};
  {
    // Queue 1 is left alone.
    const std::jthread receiver([&](const std::stop_token& stop) {
      for (std::array<rte_mbuf*, 48> frames{}; !stop.stop_requested();) {
        const uint16_t count = rte_eth_rx_burst(port, 0, frames.data(), frames.size());
        rte_pktmbuf_free_bulk(frames.data(), count);
        taken += count;
        std::this_thread::yield();
      }
    });
    const std::jthread sender([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        rte_mbuf* frame = make_frame(mac, packet);
        if (frame == nullptr) continue;
        rte_eth_tx_burst(port, 0, &frame, 1) == 1 ? void(++accepted) : rte_pktmbuf_free(frame);
        std::this_thread::yield();
      }
    });
    const auto flows = [&] {
      const uint64_t received_before = taken;
      const uint64_t sent_before = stats().opackets;
      return wait_until(
          [&] { return taken > received_before + 200 && stats().opackets > sent_before + 200; });
    };
    ASSERT_TRUE(flows());
    for (const Fault& fault : std::span(all_faults).first(all_faults.size() - 2)) {
      fault.cause(faults());
      std::this_thread::sleep_for(30ms);
      ASSERT_TRUE(flows()) << fault.name;
    }
  }
  ASSERT_EQ(rte_eth_dev_stop(port), 0);
  EXPECT_EQ(stats().ipackets, taken);
  // The driver's own ARP probes add a few, and a send that fails is in both counts.
  const uint64_t accounted = stats().opackets + stats().oerrors - xstat("tx_drop_send_failed");
  EXPECT_GE(accounted, accepted);
  EXPECT_LE(accounted, accepted + 20);
}

TEST_F(Races, WhatItCountsAsSentReachesTheHosts) {
  ASSERT_EQ(probe("device=soft0,embedded_hosts=1,embedded_load=sink"), 0);
  ASSERT_EQ(configure({}), 0);
  start();
  const MacAddress mac = resolve(host(0));
  const Buffer packet = udp_packet(own(), host(0));
  send(mac, packet);
  ASSERT_TRUE(poll_until([this] { return fabric().counts(0).sunk == 1; }));
  // The driver may also have announced our address.
  poll_for(200ms);
  const uint64_t before = stats().opackets;
  for (int i = 0; i < 1000; ++i) send(mac, packet);
  EXPECT_TRUE(poll_until(
      [&] { return fabric().counts(0).sunk == 1001 && stats().opackets == before + 1000; }));
}

}  // namespace
}  // namespace ipoib::net
