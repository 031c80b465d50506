// Two workers forward while the control core changes every table under them. Each worker makes and
// takes its own packets, since ThreadSanitizer cannot see into DPDK's drivers.
#include <gtest/gtest.h>

#include <random>

#include "datapath/workers.hpp"
#include "device/buffers.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

using Kind = FibEntry::Kind;
constexpr uint32_t first_destination = 0x0a000000;
constexpr uint32_t destinations = 8192;

// The hop for every neighbour of an interface names that interface twice, to show a torn update.
NextHop hop_on(InterfaceId interface, uint8_t version) {
  return NextHop::ethernet({{interface, version, 0, 0, version, interface}}, 1500);
}

class Loop final : public MbufQueue {
 public:
  unsigned receive(rte_mbuf** packets) noexcept override {
    if (rte_pktmbuf_alloc_bulk(pool_.get(), packets, burst_size) != 0) return 0;
    for (rte_mbuf* packet : Burst(packets, burst_size)) {
      rte_pktmbuf_append(packet, 40);
      write_ip_header(
          first_segment(packet),
          {IpAddress::v4(0xc6336402), IpAddress::v4(first_destination + next_++ % destinations),
           ip_protocol::udp, 64, 20});
      packet->port = 0;
      packet->packet_type = kind_ipv4;
    }
    made.add(burst_size);
    return burst_size;
  }

  unsigned send(InterfaceId interface, Burst packets, const NextHop* hops) noexcept override {
    for (size_t i = 0; i < packets.size(); ++i) {
      (hops[i] == hop_on(interface, hops[i].mac().bytes[1]) ? delivered : misdirected).add();
    }
    free_packets(packets);
    return packets.size();
  }

  rte_mempool* pool() const { return pool_.get(); }

  Counter made;
  Counter delivered;
  Counter misdirected;

 private:
  Pool pool_ = create_pool(255, 256, SOCKET_ID_ANY, 0);
  uint32_t next_ = 0;
};

TEST(Races, TablesChangeUnderTrafficWithoutLoss) {
  Tables tables(2, 1);
  RoutingDomain routes(tables.trie_nodes, tables.rcu);
  const auto add_neighbour = [&](InterfaceId interface, uint32_t address) {
    const uint32_t index = tables.neighbours.insert(interface, IpAddress::v4(address)).value();
    tables.neighbours[index].hop.store(hop_on(interface, 0));
    return index;
  };
  for (uint32_t i = 0; i < destinations; ++i) add_neighbour(1, first_destination + i);
  const std::array routers{add_neighbour(1, 1), add_neighbour(2, 2)};
  const uint32_t group = tables.ecmp_groups.allocate().value();
  for (auto& bucket : tables.ecmp_groups[group].neighbours) bucket.store(routers[0]);
  routes.ipv4.set({IpAddress::v4(first_destination), 8}, {Kind::on_link, 1});

  std::array<Loop, 2> loops;
  Workers::Settings settings;
  settings.lcores = {1, 2};
  Workers workers(settings, tables);
  workers.run_on_all([&](Worker& worker) {
    Loop& loop = loops.at(worker.index());
    for (const InterfaceId interface : {0, 1, 2}) {
      worker.forwarder().set_view(interface, {.routes = &routes, .mtu = 1500});
      worker.egress().set_outlet(link_exit(interface), {&loop, uint16_t(worker.index())});
    }
    worker.forwarder().set_pool(loop.pool());
    worker.poll(loop, /*is_host=*/false);
  });

  // Enough routes stay for the table to be rebuilt on the way.
  std::mt19937 random(1);
  std::deque<uint32_t> strangers;
  for (uint32_t change = 0; change < 40'000; ++change) {
    const IpPrefix prefix = IpPrefix{IpAddress::v4(first_destination + random() % destinations),
                                     uint8_t(32 - random() % 2 * (random() % 12))}
                                .network();
    const std::array targets{FibEntry(Kind::neighbour, routers.at(random() % 2)),
                             FibEntry(Kind::multipath, group), FibEntry(Kind::on_link, 1)};
    if (random() % 4 == 0) {
      routes.ipv4.erase(prefix);
    } else {
      routes.ipv4.set(prefix, targets.at(random() % 3));
    }
    tables.ecmp_groups[group].neighbours.at(random() % 256).store(routers.at(random() % 2));
    tables.neighbours[routers[1]].hop.store(hop_on(2, uint8_t(change)));
    strangers.push_back(add_neighbour(1, 0x0b000000 + change));
    if (strangers.size() > 5000) {
      tables.neighbours.erase(strangers.front());
      strangers.pop_front();
    }
    tables.rcu.collect();
    if (change % 500 == 0) workers.run_on_all([](Worker&) {});
  }
  workers.stop();

  EXPECT_EQ(routes.ipv4.reader().trie.root_shift, 8U);
  for (const Loop& loop : loops) {
    EXPECT_GT(loop.made.value(), 0U);
    EXPECT_EQ(loop.delivered.value(), loop.made.value());
    EXPECT_EQ(loop.misdirected.value(), 0U);
    EXPECT_EQ(rte_mempool_in_use_count(loop.pool()), 0U);
  }
}

}  // namespace
}  // namespace ipoib
