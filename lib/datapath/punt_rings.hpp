#pragma once

#include <array>
#include <atomic>

#include "base/event_loop.hpp"
#include "base/spsc_ring.hpp"
#include "device/queue.hpp"

namespace ipoib {

// ARP or ND. It is a copy, so that it needs no buffer while data has them all.
struct NeighbourMessage {
  InterfaceId interface = 0;
  bool is_arp = false;
  uint16_t length = 0;
  std::array<uint8_t, 252> bytes;
};

// A copy of a whole IP packet.
template <size_t Size>
struct PuntedPacket {
  InterfaceId interface = 0;
  uint16_t length = 0;
  std::array<uint8_t, Size> bytes;
};

// A packet whose next hop is not resolved.
struct WaitingPacket {
  rte_mbuf* packet = nullptr;
  IpAddress next_hop;
  InterfaceId interface = 0;
};

struct Injection {
  enum class Action : uint8_t {
    send,          // as it is
    resume,        // a WaitingPacket, whose next hop is now known
    unreachable,   // a WaitingPacket, whose sender is to be told
    reroute,       // a WaitingPacket, whose route has changed
    route,         // our own IP packet, routed as if it had come in on the interface
    send_on_link,  // our own IP packet, for a neighbour or group on the interface
  };

  rte_mbuf* packet = nullptr;
  NextHop hop;
  InterfaceId interface = 0;
  Action action = Action::send;
  Drop reason{};  // for `unreachable`
};

// Wakes the control core, with at most one system call for each of its turns.
class ControlBell {
 public:
  // A control core that runs the workers itself needs no waking.
  explicit ControlBell(bool silent) : silent_(silent) {}

  void ring() noexcept {
    if (!rung_.exchange(true) && !silent_) doorbell_.ring();
  }
  bool has_rung() const noexcept { return rung_.load(std::memory_order_relaxed); }
  int fd() const { return doorbell_.fd(); }
  // Whenever fd() is readable.
  void clear() const noexcept { doorbell_.clear(); }
  // Whether a worker has punted anything. Call it before reading the punt rings.
  bool answer() noexcept { return rung_.exchange(false); }

 private:
  bool silent_;
  Doorbell doorbell_;
  std::atomic<bool> rung_{false};
};

// Between one worker and the control core. Each kind has its own ring, so that a flood of packets
// for unknown hosts cannot crowd out the answers.
struct PuntRings {
  SpscRing<NeighbourMessage, 1024> neighbour_messages;
  SpscRing<WaitingPacket, 512> waiting_packets;
  SpscRing<Injection, 1024> injections;
  // The host sent IGMP or MLD.
  std::atomic<bool> memberships_changed{false};
  SpscRing<PuntedPacket<1500>, 128> dhcp_messages;
  SpscRing<PuntedPacket<4096>, 128> membership_messages;
};

}  // namespace ipoib
