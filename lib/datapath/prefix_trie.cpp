#include "datapath/prefix_trie.hpp"

#include <algorithm>

namespace ipoib {
namespace {

// The byte in which a prefix ends.
uint8_t depth_of(uint8_t length) { return (length - 1) / 8; }

uint8_t common_bytes(const TrieKey& a, const TrieKey& b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace

PrefixTrie::PrefixTrie(Family family, unsigned root_bytes, TrieNodes& nodes, Rcu& rcu)
    : skips_levels_(family == Family::ipv6),
      root_bytes_(root_bytes),
      nodes_(nodes),
      rcu_(rcu),
      root_(size_t{1} << (8 * root_bytes)),
      root_lengths_(size_t{1} << (8 * root_bytes)) {}

PrefixTrie::~PrefixTrie() {
  for (size_t i = 0; node_count_ > 0; ++i) release(root_[i].load());
}

void PrefixTrie::release(uint32_t entry) {
  if ((entry & child) == 0) return;
  for (const auto& below : nodes_[index_in(entry)].entries) release(below.load());
  nodes_.release(index_in(entry));
  --node_count_;
}

PrefixTrie::Slot PrefixTrie::root_slot(const TrieKey& key) const {
  const size_t index = &reader().root_entry(key.data()) - root_.data();
  return {&root_[index], &root_lengths_[index], nullptr};
}

TrieNode* PrefixTrie::child_at(const Slot& slot) const {
  const uint32_t entry = slot.entry->load();
  return (entry & child) != 0 ? &nodes_[index_in(entry)] : nullptr;
}

// From the root, as far as there are nodes that hold the prefix.
std::vector<PrefixTrie::Slot> PrefixTrie::slots_towards(const TrieKey& key, uint8_t length) const {
  std::vector<Slot> slots{root_slot(key)};
  for (TrieNode* node = child_at(slots.back()); node != nullptr; node = child_at(slots.back())) {
    if (node->depth > std::min(depth_of(length), common_bytes(key, node->prefix))) break;
    slots.push_back({&node->entries[key[node->depth]], &node->lengths[key[node->depth]], node});
  }
  return slots;
}

bool PrefixTrie::insert(const TrieKey& key, uint8_t length, FibEntry target) {
  Slot slot = slots_towards(key, length).back();
  // For IPv6 at most twice: a fork where the key leaves a skipped stretch, then the prefix's own
  // node. A node left by a failure changes no lookup.
  const auto next_depth = [&] {
    return slot.owner != nullptr ? slot.owner->depth + 1U : root_bytes_;
  };
  while (depth_of(length) >= next_depth()) {
    const TrieNode* other = child_at(slot);
    const uint8_t fork = other != nullptr ? common_bytes(key, other->prefix) : UINT8_MAX;
    if (!insert_node(slot, key, skips_levels_ ? std::min(fork, depth_of(length)) : next_depth()))
      return false;
    slot = slots_towards(key, length).back();
  }
  if (slot.owner != nullptr) ++slot.owner->routes;
  paint_range(slot, {length, target.word(), length});
  return true;
}

// Puts a node between a slot and whatever it holds, changing no lookup.
bool PrefixTrie::insert_node(const Slot& slot, const TrieKey& key, uint8_t depth) {
  const std::optional<uint32_t> index = nodes_.allocate();
  if (!index) return false;
  ++node_count_;
  const TrieNode* below = child_at(slot);
  const uint32_t inherited = below != nullptr ? below->outside.load() : slot.entry->load();

  TrieNode& node = nodes_[*index];
  for (size_t i = 0; i < key.size(); ++i) {
    node.mask[i] = i < depth ? 0xff : 0;
    node.prefix[i] = key[i] & node.mask[i];
  }
  node.outside.store(inherited, std::memory_order_relaxed);
  node.depth = depth;
  node.routes = 0;
  node.children = below != nullptr ? 1 : 0;
  for (auto& entry : node.entries) entry.store(inherited, std::memory_order_relaxed);
  node.lengths.fill(*slot.length);
  if (below != nullptr) {
    node.entries[below->prefix[depth]].store(slot.entry->load(), std::memory_order_relaxed);
  } else if (slot.owner != nullptr) {
    ++slot.owner->children;
  }
  slot.entry->store(child | *index * node_words, std::memory_order_release);
  return true;
}

void PrefixTrie::replace(const TrieKey& key, uint8_t length, FibEntry target) {
  paint_range(slots_towards(key, length).back(), {length, target.word(), length});
}

void PrefixTrie::erase(const TrieKey& key, uint8_t length, FibEntry covering,
                       uint8_t covering_length) {
  std::vector<Slot> slots = slots_towards(key, length);
  paint_range(slots.back(), {length, covering.word(), covering_length});
  if (slots.back().owner != nullptr) --slots.back().owner->routes;
  for (slots.pop_back(); !slots.empty(); slots.pop_back()) remove_if_needless(slots.back());
}

void PrefixTrie::remove_if_needless(const Slot& slot) {
  const TrieNode& node = *child_at(slot);
  if (node.routes > 0 || node.children > (skips_levels_ ? 1 : 0)) return;
  uint32_t replacement = node.outside.load();
  for (const auto& entry : node.entries) {
    if ((entry.load() & child) != 0) replacement = entry.load();
  }
  if (node.children == 0 && slot.owner != nullptr) --slot.owner->children;
  const uint32_t index = index_in(slot.entry->exchange(replacement));
  --node_count_;
  rcu_.retire([&nodes = nodes_, index] { nodes.release(index); });
}

void PrefixTrie::paint_range(Slot first, const Paint& paint) {
  const unsigned end_bit = 8 * (first.owner != nullptr ? first.owner->depth + 1 : root_bytes_);
  paint_slots(first, size_t{1} << (end_bit - paint.up_to_length), paint);
}

// A prefix of length 4 has a million slots in a large root, so the loop is kept short.
void PrefixTrie::paint_slots(Slot first, size_t count, Paint paint) {
  for (size_t i = 0; i < count; ++i) {
    if (first.length[i] > paint.up_to_length) continue;
    first.length[i] = paint.length;
    const uint32_t entry = first.entry[i].load(std::memory_order_relaxed);
    if ((entry & child) == 0) [[likely]] {
      first.entry[i].store(paint.word, std::memory_order_release);
      continue;
    }
    TrieNode& node = nodes_[index_in(entry)];
    node.outside.store(paint.word, std::memory_order_release);
    paint_slots({node.entries.data(), node.lengths.data(), &node}, node.entries.size(), paint);
  }
}

}  // namespace ipoib
