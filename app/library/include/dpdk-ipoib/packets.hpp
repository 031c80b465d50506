// What an application runs on the engine's workers. Nothing here may block, and every worker calls
// the same object at once.
//
// A packet is an mbuf whose data starts at its IPv4 or IPv6 header. It may be chained, and then its
// first segment holds at least its first 128 bytes.
#pragma once

#include <rte_mbuf.h>

#include <cstdint>
#include <span>

namespace dpdk_ipoib {

using Burst = std::span<rte_mbuf* const>;
inline constexpr unsigned largest_burst = 32;

// Sees the valid IP packets that arrive on links, before routes and rules. A packet's
// `port` is the Engine::id_of() of the interface that it came in on.
class Stage {
 public:
  virtual ~Stage() = default;

  // May change the packets in place, but not their length, and keeps none. Returns those to drop,
  // as bit i for packets[i].
  virtual uint32_t process(unsigned worker, Burst packets) noexcept = 0;
};

// One worker's end of an interface. Use it only within the call that it was passed to.
class Port {
 public:
  // How many packets may wait to be sent. Any more are dropped.
  static constexpr unsigned capacity = 8 * largest_burst;

  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;

  virtual unsigned worker() const noexcept = 0;
  // For new packets. The adapters can send only from the engine's own pools.
  virtual rte_mempool* pool() const noexcept = 0;
  // How many more packets send() has room for. The worker takes one burst after each poll().
  virtual unsigned room() const noexcept = 0;

  // Takes a finished IP packet with 32 bytes of headroom, finds its next hop, and sends it.
  virtual void send(rte_mbuf* packet) noexcept = 0;
  // Takes back a received packet that the application has no use for. The engine answers a ping,
  // and counts anything else as dropped.
  virtual void decline(rte_mbuf* packet) noexcept = 0;

 protected:
  Port() = default;
  ~Port() = default;
};

// Takes the place of the Linux host stack, on an interface that has `host = false`.
class Host {
 public:
  virtual ~Host() = default;

  // Packets that came in on the interface for the engine's own addresses, or for a group. Each is
  // now the application's to send, decline or free.
  virtual void receive(Port& port, Burst packets) noexcept = 0;
  // Called in each iteration of each worker's loop, for traffic that the application originates.
  virtual void poll(Port& /*port*/) noexcept {}
};

// Whether a received packet came in a broadcast or multicast frame.
bool came_to_group(const rte_mbuf* packet) noexcept;

}  // namespace dpdk_ipoib
