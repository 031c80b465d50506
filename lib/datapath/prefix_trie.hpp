#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "datapath/arena.hpp"
#include "datapath/epochs.hpp"
#include "datapath/target.hpp"
#include "wire/bytes.hpp"

namespace ipoib {

// Address bytes from the left: IPv4 uses the first four.
using TrieKey = std::array<uint8_t, 16>;

// Decides by one byte of the address. Levels that would have a single child are left out, so a
// node first checks the bytes that were skipped.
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
// every step of a change is one store. With a root of 24 bits it is DIR24_8.
class PrefixTrie : Pinned {
 public:
  // An entry is a Target's word, or this and a node's index.
  static constexpr uint32_t child = 0x80000000;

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
    // 0 if no prefix matches.
    template <size_t AddressSize>
    uint32_t lookup(const uint8_t* address) const noexcept {
      uint32_t entry = root_entry(address).load(std::memory_order_acquire);
      while ((entry & child) != 0) {
        const TrieNode& node = nodes[entry & ~child];
        if (differs<AddressSize>(node, address)) {
          return node.outside.load(std::memory_order_acquire);
        }
        entry = node.entries[address[node.depth]].load(std::memory_order_acquire);
      }
      return entry;
    }
  };

  // `root_bytes` is 1, 2 or 3.
  PrefixTrie(unsigned root_bytes, TrieNodes& nodes, Epochs& epochs);
  // No worker may still read it.
  ~PrefixTrie();

  Reader reader() const noexcept { return {root_.data(), nodes_.data(), 32 - 8 * root_bytes_}; }
  unsigned root_bytes() const noexcept { return root_bytes_; }

  // Lengths start at 1. False, with nothing changed, if there are no nodes left.
  bool insert(const TrieKey& key, uint8_t length, Target target);
  void replace(const TrieKey& key, uint8_t length, Target target);
  // The prefix's addresses fall to the next shorter one, which only the caller knows.
  void erase(const TrieKey& key, uint8_t length, Target covering, uint8_t covering_length);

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

  template <size_t AddressSize>
  static bool differs(const TrieNode& node, const uint8_t* address) noexcept {
    using Word = std::conditional_t<AddressSize == 4, uint32_t, uint64_t>;
    Word difference = 0;
    for (size_t at = 0; at < AddressSize; at += sizeof(Word)) {
      difference |=
          (load<Word>(address + at) ^ load<Word>(&node.prefix[at])) & load<Word>(&node.mask[at]);
    }
    return difference != 0;
  }

  Slot root_slot(const TrieKey& key) const;
  TrieNode* child_at(const Slot& slot) const;
  std::vector<Slot> slots_towards(const TrieKey& key, uint8_t length) const;
  bool insert_node(const Slot& slot, const TrieKey& key, uint8_t depth);
  void paint_range(Slot first, const Paint& paint);
  void paint_slot(const Slot& slot, const Paint& paint);
  void remove_if_needless(const Slot& slot);
  void release(uint32_t entry);

  unsigned root_bytes_;
  TrieNodes& nodes_;
  Epochs& epochs_;
  SparseArray<std::atomic<uint32_t>> root_;
  SparseArray<uint8_t> root_lengths_;
  size_t node_count_ = 0;
};

}  // namespace ipoib
