#pragma once

#include <vector>

#include "device/infiniband/ipoib_queue.hpp"

namespace ipoib {

// One worker's QPs. Only its thread changes it, and that allocates nothing.
class PairTable {
 public:
  static constexpr size_t capacity = IpoibQueue::max_queue_pairs;

  struct Entry {
    uint32_t qpn = 0;  // 0 for none
    InterfaceId interface = 0;
    QueuePair* pair = nullptr;
  };

  // Adapters hand out QPNs nearly in order, so the low bits are a good hash.
  static constexpr size_t home_of(uint32_t qpn) noexcept { return qpn % slots; }
  // For a loop that leaves collisions to find().
  const Entry* entries() const noexcept { return entries_.data(); }

  QueuePair* find(uint32_t qpn) const noexcept { return entries_[slot_of(qpn)].pair; }
  QueuePair* datagram_pair(InterfaceId interface) const noexcept {
    return datagram_pairs_[interface];
  }

  // False if it is full.
  bool add(QueuePair& pair) noexcept;
  void remove(const QueuePair& pair) noexcept;

 private:
  static constexpr size_t slots = 2 * capacity;

  // The slot that holds the QPN, or the free one where it would go.
  size_t slot_of(uint32_t qpn) const noexcept {
    size_t slot = home_of(qpn);
    while (entries_[slot].qpn != qpn && entries_[slot].qpn != 0) [[unlikely]]
      slot = (slot + 1) % slots;
    return slot;
  }

  std::vector<Entry> entries_ = std::vector<Entry>(slots);
  size_t size_ = 0;
  std::array<QueuePair*, max_interfaces> datagram_pairs_{};
};

}  // namespace ipoib
