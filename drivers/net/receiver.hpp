#pragma once

#include "base/spsc_ring.hpp"
#include "datapath/egress.hpp"
#include "net/gate.hpp"
#include "net/port_shared.hpp"

namespace ipoib::net {

// Turns a packet from an RdmaQueue into a frame for the application.
void put_ethernet_header(rte_mbuf* packet, const MacAddress& source,
                         const PortShared& shared) noexcept;

// The receiving half of one RdmaQueue, as the application polls it.
class Receiver : Pinned {
 public:
  explicit Receiver(PortShared& shared) : shared_(shared) {}

  uint16_t burst(rte_mbuf** frames, uint16_t room) noexcept;

  // With the gate locked.
  void set_queue(RdmaQueue* queue) noexcept {
    queue_ = queue;
    if (queue != nullptr) queue->keep_sources();
  }
  // Polls in the application's place, and keeps the frames for it.
  void take_turn() noexcept;
  void discard_queued() noexcept;

  Gate gate;
  // Polled along with this one: a QP that only has a TX queue may still be sent to.
  std::atomic<Receiver*> next{nullptr};
  Counter polls;
  Traffic delivered;
  Counter from_strangers;
  Drops drops;

  // To the control thread: ARP, ND, and multicast whose GRH names a new peer.
  SpscRing<rte_mbuf*, 512> for_control;
  SpscRing<Origin, 256> strangers;
  // From the control thread: whole frames.
  SpscRing<rte_mbuf*, 1024> backlog;

 private:
  unsigned serve(rte_mbuf** frames, unsigned room, uint64_t& bytes) noexcept;
  unsigned poll(rte_mbuf** frames, unsigned most, uint64_t& bytes) noexcept;
  PacketMask frame_unicast_ip(rte_mbuf** frames) noexcept;
  bool make_unusual_frame(rte_mbuf* packet, Origin origin) noexcept;

  PortShared& shared_;
  RdmaQueue* queue_ = nullptr;
  PacketBurst burst_;
};

}  // namespace ipoib::net
