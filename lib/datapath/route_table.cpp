#include "datapath/route_table.hpp"

#include <algorithm>

namespace ipoib {
namespace {

constexpr unsigned small_root_bytes = 2;
constexpr unsigned large_root_bytes = 3;
constexpr size_t copies_per_route = 8;
constexpr size_t grows_from = RouteTable::large_from - (RouteTable::large_from / copies_per_route);

TrieKey key_of(const IpPrefix& prefix) {
  TrieKey key{};
  std::ranges::copy(prefix.address.wire_bytes(), key.begin());
  return key;
}

}  // namespace

RouteTable::RouteTable(Family family, TrieNodes& nodes, Rcu& rcu, PeerIndex* peers)
    : family_(family),
      nodes_(nodes),
      rcu_(rcu),
      peers_(peers),
      trie_(std::make_shared<PrefixTrie>(family, small_root_bytes, nodes, rcu)),
      published_(trie_.get()) {}

bool RouteTable::has_none_longer(const IpAddress& address, unsigned length) const noexcept {
  const uint8_t* bytes = address.wire_bytes().data();
  const PrefixTrie::Reader trie = reader().trie;
  return (address.is_v4() ? trie.lookup<4>(bytes) : trie.lookup<16>(bytes)) == 0 &&
         wide_lengths_[bytes[0] >> (8 - wide_bits)].load(std::memory_order_relaxed) <= length;
}

bool RouteTable::set(const IpPrefix& prefix, FibEntry target) {
  if (prefix.length <= wide_bits) {
    wide_routes_.insert_or_assign(prefix, target);
    publish_wide_routes();
  } else if (const auto [route, is_new] = routes_.insert_or_assign(prefix, target); !is_new) {
    trie_->replace(key_of(prefix), prefix.length, target);
    if (is_copied(prefix)) large_->replace(key_of(prefix), prefix.length, target);
  } else if (trie_->insert(key_of(prefix), prefix.length, target)) {
    ++routes_of_length_.at(prefix.length);
    if (is_copied(prefix) && !large_->insert(key_of(prefix), prefix.length, target)) large_.reset();
    grow();
  } else {
    routes_.erase(route);
    return false;
  }
  if (peers_ != nullptr) peers_->refresh(prefix);
  return true;
}

void RouteTable::erase(const IpPrefix& prefix) {
  if (wide_routes_.erase(prefix) != 0) publish_wide_routes();
  if (routes_.erase(prefix) != 0) erase_from_tries(prefix);
  if (peers_ != nullptr) peers_->refresh(prefix);
}

void RouteTable::publish_wide_routes() {
  std::array<uint32_t, 1 << wide_bits> words{};
  std::array<uint8_t, 1 << wide_bits> lengths{};
  // In this order, a prefix comes after all that cover it.
  for (const auto& [prefix, target] : wide_routes_) {
    const size_t first = key_of(prefix)[0] >> (8 - wide_bits);
    std::fill_n(&words.at(first), words.size() >> prefix.length, target.word());
    std::fill_n(&lengths.at(first), words.size() >> prefix.length, prefix.length);
  }
  for (size_t i = 0; i < words.size(); ++i) {
    wide_lengths_[i].store(lengths[i], std::memory_order_relaxed);
    wide_words_[i].store(words[i], std::memory_order_release);
  }
}

void RouteTable::erase_from_tries(const IpPrefix& prefix) {
  --routes_of_length_.at(prefix.length);
  FibEntry covering;
  uint8_t length = prefix.length - 1;
  for (; length > 0; --length) {
    if (routes_of_length_.at(length) == 0) continue;
    const auto found = routes_.find(IpPrefix{prefix.address, length}.network());
    if (found == routes_.end()) continue;
    covering = found->second;
    break;
  }
  trie_->erase(key_of(prefix), prefix.length, covering, length);
  if (is_copied(prefix)) large_->erase(key_of(prefix), prefix.length, covering, length);
}

// If the nodes run out, the table keeps its small root.
void RouteTable::grow() {
  if (!large_ && routes_.size() == grows_from && trie_->root_bytes() == small_root_bytes) {
    large_ = std::make_shared<PrefixTrie>(family_, large_root_bytes, nodes_, rcu_);
    next_to_copy_ = {};
  }
  if (!large_) return;
  auto next = routes_.lower_bound(next_to_copy_);
  for (size_t count = 0; count < copies_per_route && next != routes_.end(); ++count, ++next) {
    const auto& [prefix, target] = *next;
    if (!large_->insert(key_of(prefix), prefix.length, target)) return large_.reset();
  }
  if (next != routes_.end()) {
    next_to_copy_ = next->first;
    return;
  }
  published_.store(large_.get(), std::memory_order_release);
  rcu_.retire([small = std::exchange(trie_, std::move(large_))] {});
}

}  // namespace ipoib
