#include "infiniband/pair_table.hpp"

namespace ipoib {

bool PairTable::add(QueuePair& pair) noexcept {
  if (size_ == capacity) return false;
  ++size_;
  const auto qpn = uint32_t(pair.qpn());
  entries_[slot_of(qpn)] = {qpn, pair.interface(), &pair};
  if (pair.is_datagram()) datagram_pairs_[pair.interface()] = &pair;
  return true;
}

void PairTable::remove(const QueuePair& pair) noexcept {
  size_t slot = slot_of(uint32_t(pair.qpn()));
  if (entries_[slot].pair != &pair) return;
  --size_;
  if (datagram_pairs_[pair.interface()] == &pair) datagram_pairs_[pair.interface()] = nullptr;
  entries_[slot] = {};
  // Linear probing: reinsert the rest of the cluster.
  for (slot = (slot + 1) % slots; entries_[slot].qpn != 0; slot = (slot + 1) % slots) {
    const Entry moved = std::exchange(entries_[slot], {});
    entries_[slot_of(moved.qpn)] = moved;
  }
}

}  // namespace ipoib
