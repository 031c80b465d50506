#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "datapath/arena.hpp"
#include "datapath/fib_entry.hpp"
#include "datapath/rcu.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib {

// Address bytes from the left: IPv4 uses the first four.
using TrieKey = std::array<uint8_t, 16>;

// Indexed by one byte of the address. For IPv6 the trie is path-compressed, so a node first checks
// the bytes that were skipped.
struct alignas(64) TrieNode {
  TrieKey prefix;
  TrieKey mask;
  std::atomic<uint32_t> outside;  // for an address that does not have the prefix
  uint8_t depth;                  // which byte
  uint16_t routes;
  uint16_t children;
  std::array<std::atomic<uint32_t>, 256> entries;
  std::array<uint8_t, 256> lengths;  // of the prefix that each entry stands for
};

using TrieNodes = Arena<TrieNode>;

// Longest-prefix match for either family, which workers read while the control core changes it:
// every step of a change is one store. With a root of 24 bits it is DIR24_8. It is not rte_fib,
// which in DPDK 22.11 cannot be changed under readers, and takes 60 MB for each VRF and family.
class PrefixTrie : Pinned {
 public:
  // An entry is a FibEntry's word, or this and a node's offset in words, which saves a
  // multiplication.
  static constexpr uint32_t child = 0x80000000;
  static constexpr uint32_t node_words = sizeof(TrieNode) / sizeof(uint32_t);

  // What a worker copies into registers for a burst.
  struct Reader {
    const std::atomic<uint32_t>* root;
    const TrieNode* nodes;
    unsigned root_shift;

    // Whether the root is too large for the cache.
    bool is_large() const noexcept { return root_shift < 16; }
    const std::atomic<uint32_t>& root_entry(const uint8_t* address) const noexcept {
      return root[__builtin_bswap32(load<uint32_t>(address)) >> root_shift];
    }
    // An IPv4 lookup in halves, of which the first may give a child. `RootShift` is root_shift.
    template <unsigned RootShift>
    uint32_t entry_of_24(uint32_t address) const noexcept {
      const uint32_t entry = root[address >> RootShift].load(std::memory_order_acquire);
      return RootShift == 8 ? entry : below(entry, address >> 8);
    }
    uint32_t entry_of_32(uint32_t entry, uint32_t address) const noexcept {
      return below(entry, address);
    }

    // 0 if no prefix matches.
    template <size_t AddressSize>
    uint32_t lookup(const uint8_t* address) const noexcept {
      if constexpr (AddressSize == 4) {
        const uint32_t number = __builtin_bswap32(load<uint32_t>(address));
        return entry_of_32(is_large() ? entry_of_24<8>(number) : entry_of_24<16>(number), number);
      }
      uint32_t entry = root_entry(address).load(std::memory_order_acquire);
      while ((entry & child) != 0) {
        const TrieNode& node = node_at(entry);
        if (differs(node, address)) return node.outside.load(std::memory_order_acquire);
        entry = node.entries[address[node.depth]].load(std::memory_order_acquire);
      }
      return entry;
    }

    uint32_t below(uint32_t entry, uint8_t byte) const noexcept {
      return (entry & child) == 0 ? entry
                                  : node_at(entry).entries[byte].load(std::memory_order_acquire);
    }
    const TrieNode& node_at(uint32_t entry) const noexcept {
      return *reinterpret_cast<const TrieNode*>(reinterpret_cast<uintptr_t>(nodes) -
                                                size_t{child} * 4 + size_t{entry} * 4);
    }
  };

  // `root_bytes` is 2 or 3.
  PrefixTrie(Family family, unsigned root_bytes, TrieNodes& nodes, Rcu& rcu);
  // No worker may still read it.
  ~PrefixTrie();

  Reader reader() const noexcept { return {root_.data(), nodes_.data(), 32 - 8 * root_bytes_}; }
  unsigned root_bytes() const noexcept { return root_bytes_; }

  // Lengths start at 1. False, with nothing changed, if there are no nodes left.
  bool insert(const TrieKey& key, uint8_t length, FibEntry target);
  void replace(const TrieKey& key, uint8_t length, FibEntry target);
  // The prefix's addresses fall to the next shorter one, which only the caller knows.
  void erase(const TrieKey& key, uint8_t length, FibEntry covering, uint8_t covering_length);

 private:
  // One entry of the root or of a node.
  struct Slot {
    std::atomic<uint32_t>* entry;
    uint8_t* length;
    TrieNode* owner;
  };
  struct Paint {
    uint8_t up_to_length;
    uint32_t word;
    uint8_t length;
  };

  static bool differs(const TrieNode& node, const uint8_t* address) noexcept {
    uint64_t difference = 0;
    for (size_t at = 0; at < sizeof(TrieKey); at += sizeof difference) {
      difference |= (load<uint64_t>(address + at) ^ load<uint64_t>(&node.prefix[at])) &
                    load<uint64_t>(&node.mask[at]);
    }
    return difference != 0;
  }

  static uint32_t index_in(uint32_t entry) { return (entry & ~child) / node_words; }
  Slot root_slot(const TrieKey& key) const;
  TrieNode* child_at(const Slot& slot) const;
  std::vector<Slot> slots_towards(const TrieKey& key, uint8_t length) const;
  bool insert_node(const Slot& slot, const TrieKey& key, uint8_t depth);
  void paint_range(Slot first, const Paint& paint);
  void paint_slots(Slot first, size_t count, Paint paint);
  void remove_if_needless(const Slot& slot);
  void release(uint32_t entry);

  bool skips_levels_;  // IPv4 has too few for that to repay the check
  unsigned root_bytes_;
  TrieNodes& nodes_;
  Rcu& rcu_;
  SparseArray<std::atomic<uint32_t>> root_;
  SparseArray<uint8_t> root_lengths_;
  size_t node_count_ = 0;
};

}  // namespace ipoib
