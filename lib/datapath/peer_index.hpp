#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>

#include "datapath/arena.hpp"
#include "datapath/fib_entry.hpp"
#include "datapath/rcu.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib {

// One VRF's on-link neighbours, by their place in the subnet: two loads, where the trie and the
// hash take about ten. It is only a short cut, and holds a neighbour only while the best route to
// its address is on its link, and has no attributes.
class PeerIndex : Pinned {
 public:
  // Each covers a /16. Peers in further ones are found by the FIB and the hash.
  static constexpr uint32_t most_pages = 64;

  struct Reader {
    // The neighbour's index, or 0. The address is in host order.
    uint32_t find(uint32_t address) const noexcept {
      const uint32_t page = pages[address >> 16].load(std::memory_order_acquire);
      return page == 0 ? 0
                       : pages[size_t{page} + uint16_t(address)].load(std::memory_order_acquire);
    }

    // By an IPv6 address's halves as they lie in memory. Addresses share slots, so the caller must
    // compare the neighbour's.
    uint32_t guess(uint64_t high, uint64_t low) const noexcept {
      return slots[slot_of(high, low)].load(std::memory_order_acquire);
    }

    const std::atomic<uint32_t>* pages;
    const std::atomic<uint32_t>* slots;
  };

  using Route = std::function<FibEntry(const IpAddress&)>;

  PeerIndex(Rcu& rcu, Route route) : rcu_(rcu), route_(std::move(route)) {}

  Reader reader() const noexcept { return {words_.data(), slots_.data()}; }

  // For the control core.
  void add(const IpAddress& address, InterfaceId interface, uint32_t neighbour);
  // Before the neighbour is erased.
  void remove(const IpAddress& address, InterfaceId interface);
  // After a route has changed.
  void refresh(const IpPrefix& prefix);

 private:
  // A little over a /16, so that the same places of different subnets share no cache set.
  static constexpr uint32_t page_stride = 0x10000 + 272;

  static constexpr unsigned slot_bits = 17;

  // Consecutive addresses get consecutive slots.
  static size_t slot_of(uint64_t high, uint64_t low) noexcept {
    constexpr uint64_t odd = 0x9e3779b97f4a7c15;
    const uint64_t rest = (high * odd + (low << 8)) * odd;
    return ((rest >> (64 - slot_bits)) + (low >> 56)) % (size_t{1} << slot_bits);
  }

  using Peers = std::map<std::pair<IpAddress, InterfaceId>, uint32_t>;
  struct Page {
    uint32_t offset = 0;  // 0 if there was none to give
    uint32_t peers = 0;
  };
  struct Retired {
    uint32_t offset;
    uint64_t epoch;
  };

  uint32_t take_page();
  Peers& peers_like(const IpAddress& address) { return peers_[size_t(address.family())]; }
  // `changed` is the neighbour that may no longer be right for it.
  void publish(const IpAddress& address, uint32_t changed);

  Rcu& rcu_;
  Route route_;
  // Page 0 has the offsets of the others.
  SparseArray<std::atomic<uint32_t>> words_{size_t{most_pages + 1} * page_stride};
  SparseArray<std::atomic<uint32_t>> slots_{size_t{1} << slot_bits};
  std::array<Peers, 2> peers_;  // by Family
  std::map<uint16_t, Page> pages_;
  uint32_t pages_issued_ = 0;
  std::deque<Retired> retired_;
};

}  // namespace ipoib
