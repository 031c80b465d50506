#pragma once

#include <vector>

#include "base/counter.hpp"
#include "bench/traffic/flow_window.hpp"
#include "bench/traffic/histogram.hpp"
#include "bench/traffic/pacer.hpp"
#include "bench/traffic/test_packet.hpp"
#include "datapath/egress.hpp"
#include "datapath/neighbour_table.hpp"
#include "datapath/stage.hpp"

// What runs on the workers during a trial.
namespace ipoib::bench {

// One worker's share of the traffic in one direction: it takes its flows in turn.
class alignas(64) Sender : Pinned {
 public:
  Sender(const TestPacket& packet, const Pacer& pacer, unsigned first_flow, unsigned flow_count)
      : packet_(packet),
        stamper_(packet),
        pacer_(pacer),
        first_flow_(first_flow),
        end_flow_(first_flow + flow_count),
        flow_(first_flow) {}

  unsigned generate(rte_mbuf** packets, rte_mempool* pool, InterfaceId interface,
                    Instant start) noexcept;
  uint64_t generated() const { return generated_.value(); }

 private:
  // `fill` gives a packet its bytes, and returns where they start.
  void stamp_all(Burst packets, InterfaceId interface, Instant now, const auto& fill) noexcept;

  const TestPacket& packet_;
  Stamper stamper_;
  Pacer pacer_;
  unsigned first_flow_;
  unsigned end_flow_;
  unsigned flow_;
  uint32_t sequence_ = 0;
  Counter generated_;
};

// What one worker has received of the traffic in one direction.
struct alignas(64) Receiver : Pinned {
  Receiver(const TestPacket& expected, unsigned flow_count, InterfaceId arriving_on, bool reflected)
      : packet(expected), pattern(expected, reflected), interface(arriving_on), flows(flow_count) {}

  // Takes the packets that are plainly intact. Bit i of the result stands for arrivals[i].
  uint32_t take_intact(Burst arrivals, Instant now) noexcept;
  // Any one packet, chained or damaged. False if it is not of this trial.
  bool take(const rte_mbuf* arrival, Instant now) noexcept;
  void end_turn() noexcept;

  const TestPacket& packet;
  IntactPattern pattern;
  InterfaceId interface;
  std::vector<FlowWindow> flows;
  Counter received;  // the only one that may be read during the trial
  uint64_t reordered = 0;
  uint64_t duplicates = 0;
  uint64_t corrupt = 0;
  Instant first_arrival;
  Instant last_arrival;
  // The most packets received in consecutive full bursts, which bounds the RX queue's backlog.
  uint64_t longest_backlog = 0;
  uint64_t backlog = 0;
  unsigned in_this_turn = 0;
  Histogram latency;

 private:
  // Whether it counts as received.
  bool record_order(uint16_t flow, uint32_t sequence) noexcept;
  void count_received(unsigned count, int64_t sent_at, Instant now) noexcept;
};

// Takes one worker's intact test packets as they come off the link, because the engine's way to a
// host costs several times what a gateway spends on forwarding. The rest go that way, to a Probe.
class Sink final : public Stage {
 public:
  void add(Receiver& receiver) { receivers_.push_back(&receiver); }

  uint32_t process(unsigned worker, Burst packets) noexcept override;

 private:
  std::vector<Receiver*> receivers_;
};

// Stands where an interface's host would: what it "receives" goes out on the link, and the engine
// "sends" it what arrives for the interface's addresses.
class alignas(64) Probe final : public MbufQueue {
 public:
  Probe(InterfaceId interface, const QueueContext& context)
      : interface_(interface), pool_(context.pool) {}

  // All test packets have one next hop, so they need no route each.
  struct Way {
    Egress* egress = nullptr;
    const NeighbourTable* neighbours = nullptr;
    IpAddress next_hop;
  };

  // Both on its worker. Null stops it.
  void send_from(Sender* sender, Instant start, const Way& way) noexcept {
    sender_ = sender;
    start_ = start;
    way_ = way;
  }
  void receive_into(Receiver* receiver) noexcept { receiver_ = receiver; }
  // From the last ICMP "too big" since the previous call, or 0.
  uint32_t take_reported_mtu() noexcept { return reported_mtu_.exchange(0); }

  unsigned receive(rte_mbuf** packets) noexcept override;
  unsigned send(InterfaceId interface, Burst packets, const NextHop* hops) noexcept override;

 private:
  InterfaceId interface_;
  rte_mempool* pool_;
  Sender* sender_ = nullptr;
  Receiver* receiver_ = nullptr;
  Instant start_;
  Way way_;
  std::atomic<uint32_t> reported_mtu_{0};
};

// Likewise in the host's place, it returns test packets and answers ping.
class alignas(64) Reflector final : public MbufQueue {
 public:
  Reflector(InterfaceId /*interface*/, const QueueContext& context) : drops_(*context.drops) {}
  ~Reflector() override { rte_pktmbuf_free_bulk(waiting_.data(), count_); }

  uint64_t reflected() const { return reflected_.value(); }

  unsigned receive(rte_mbuf** packets) noexcept override;
  unsigned send(InterfaceId interface, Burst packets, const NextHop* hops) noexcept override;
  // It has only what its own worker gave it.
  void before_sleep(Sleep& /*sleep*/) noexcept override {}

 private:
  Drops& drops_;
  Counter reflected_;
  unsigned count_ = 0;
  std::array<rte_mbuf*, 4 * burst_size> waiting_{};
};

}  // namespace ipoib::bench
