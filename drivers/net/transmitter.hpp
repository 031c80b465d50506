#pragma once

#include <optional>
#include <vector>

#include "base/spsc_ring.hpp"
#include "datapath/worker.hpp"
#include "net/gate.hpp"
#include "net/port_shared.hpp"

namespace ipoib::net {

// The sending half of one RdmaQueue, as the application calls it.
class Transmitter : Pinned {
 public:
  static constexpr uint16_t most_segments = 4;

  // What it has while the port is started.
  struct Setup {
    Worker* worker = nullptr;
    Tables* tables = nullptr;
    // The HCA can read these. A frame in any other is copied into the first.
    std::vector<rte_mempool*> pools;
  };

  explicit Transmitter(PortShared& shared) : shared_(shared) {}

  // Frames past the count that it returns are untouched.
  uint16_t burst(rte_mbuf** frames, uint16_t count) noexcept;

  // For the control thread: does the housekeeping of an application that is not sending. Returns
  // whether some packets still wait to be sent.
  bool tend() noexcept;

  // With the gate locked.
  void start(Setup setup) { setup_ = std::move(setup); }
  void stop() noexcept;
  void set_queue(RdmaQueue* queue) noexcept { queue_ = queue; }
  // Leaves nothing that was injected, since a task may take its next hop away.
  void take_turn() noexcept { catch_up(/*drop_excess=*/true); }

  Gate gate;
  Traffic sent;
  Counter copied;
  Drops drops;

  // To the control thread: ARP, ND, IGMP and MLD, each in one buffer. The data starts after the
  // Ethernet header.
  SpscRing<rte_mbuf*, 512> for_control;

 private:
  bool catch_up(bool drop_excess) noexcept;
  bool inject(const Injection& injection, bool drop_excess) noexcept;
  uint16_t defer(Burst frames) noexcept;
  std::optional<uint32_t> room() const noexcept;
  size_t take(Burst frames) noexcept;
  size_t take_plain(Burst frames) noexcept;
  bool take_unusual(rte_mbuf* frame, bool is_up) noexcept;
  bool route(rte_mbuf* frame, EtherType type, const IpAddress& key) noexcept;
  bool can_send_in_place(rte_mbuf* frame) noexcept;
  rte_mbuf* strip(rte_mbuf* frame, EtherType type, bool in_one_buffer) noexcept;
  void post() noexcept;
  bool refuse(rte_mbuf* frame, Drop reason) noexcept;

  PortShared& shared_;
  Setup setup_;
  RdmaQueue* queue_ = nullptr;
  rte_mempool* recent_pool_ = nullptr;  // one of the context's
  PacketBurst batch_;                   // for the next post()
  std::atomic<bool> has_sends_in_flight_{false};
  // Frames that came while the control thread had the gate.
  SpscRing<rte_mbuf*, 256> deferred_;
  uint64_t turns_when_tended_ = 0;
};

}  // namespace ipoib::net
