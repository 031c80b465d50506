#pragma once

#include <rte_ring.h>

#include <array>
#include <span>

#include "base/counter.hpp"
#include "datapath/observer.hpp"
#include "port/queue.hpp"

namespace ipoib {

// An interface's link, or its host interface.
using Exit = uint16_t;
constexpr Exit link_exit(InterfaceId interface) noexcept { return interface; }
constexpr Exit host_exit(InterfaceId interface) noexcept { return max_interfaces + interface; }
inline constexpr size_t exit_count = 2 * max_interfaces;

struct Traffic {
  Counter packets;
  Counter bytes;
};

// Where a worker's packets for one exit go.
struct Outlet {
  Queue* queue = nullptr;  // null while the link is down
  uint16_t owner = 0;      // the one worker that may use that queue
  bool has_connections = false;

  bool operator==(const Outlet&) const = default;
};

// Through it, other workers reach the send queues that one worker owns, in flow order.
using Inbox = Handle<rte_ring, rte_ring_free>;
inline constexpr unsigned inbox_size = 512;
Inbox create_inbox(int socket);

// Gathers one worker's outgoing packets into a burst for each exit.
class Egress : Pinned {
 public:
  struct Batch {
    uint32_t count = 0;
    bool listed = false;
    std::array<rte_mbuf*, burst_size> packets;
    std::array<NextHop, burst_size> hops;
  };

  Egress(unsigned worker, std::span<const Inbox> inboxes, Drops& drops)
      : worker_(worker), inboxes_(inboxes), drops_(drops) {}

  void push(Exit exit, rte_mbuf* packet, NextHop hop) noexcept {
    Batch& batch = batches_[exit];
    if (!batch.listed) {
      batch.listed = true;
      listed_[listed_count_++] = exit;
    }
    batch.packets[batch.count] = packet;
    batch.hops[batch.count] = hop;
    if (++batch.count == burst_size) flush(exit);
  }
  // Sends a whole burst, after whatever was pushed for the same exit.
  void send(Exit exit, Burst packets, const NextHop* hops, uint64_t bytes) noexcept;
  void flush() noexcept;
  // Returns how many packets other workers had left.
  unsigned serve_inbox() noexcept;
  void discard_inbox() noexcept;

  void set_outlet(Exit exit, const Outlet& outlet) noexcept { outlets_[exit] = outlet; }
  void set_observer(Observer* observer) noexcept { observer_ = observer; }
  unsigned worker() const noexcept { return worker_; }
  const Outlet& outlet(Exit exit) const noexcept { return outlets_[exit]; }
  const Traffic& sent(Exit exit) const noexcept { return sent_[exit]; }

 private:
  void flush(Exit exit) noexcept;
  void dispatch(Exit exit, Burst packets, const NextHop* hops, uint64_t bytes) noexcept;
  void transmit(Exit exit, Burst packets, const NextHop* hops, uint64_t bytes) noexcept;
  void hand_off(unsigned owner, Exit exit, Burst packets, const NextHop* hops) noexcept;

  unsigned worker_;
  std::span<const Inbox> inboxes_;
  Drops& drops_;
  Observer* observer_ = nullptr;
  unsigned listed_count_ = 0;
  std::array<Exit, exit_count> listed_{};
  std::array<Outlet, exit_count> outlets_{};
  std::array<Traffic, exit_count> sent_;
  std::array<Batch, exit_count> batches_;
};

}  // namespace ipoib
