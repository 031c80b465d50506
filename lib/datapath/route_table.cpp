#include "datapath/route_table.hpp"

#include <algorithm>

namespace ipoib {
namespace {

constexpr unsigned small_root_bytes = 2;
constexpr unsigned large_root_bytes = 3;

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

bool RouteTable::set(const IpPrefix& prefix, FibEntry target) {
  if (prefix.length == 0) {
    default_word_.store(target.word(), std::memory_order_release);
  } else if (const auto found = routes_.find(prefix); found != routes_.end()) {
    found->second = target;
    trie_->replace(key_of(prefix), prefix.length, target);
  } else {
    if (!trie_->insert(key_of(prefix), prefix.length, target)) return false;
    routes_.emplace(prefix, target);
    ++routes_of_length_.at(prefix.length);
    if (routes_.size() == large_from && trie_->root_bytes() == small_root_bytes) grow();
  }
  if (peers_ != nullptr) peers_->refresh(prefix);
  return true;
}

void RouteTable::erase(const IpPrefix& prefix) {
  if (prefix.length == 0) default_word_.store(0, std::memory_order_release);
  if (routes_.erase(prefix) != 0) erase_from_trie(prefix);
  if (peers_ != nullptr) peers_->refresh(prefix);
}

void RouteTable::erase_from_trie(const IpPrefix& prefix) {
  --routes_of_length_.at(prefix.length);
  for (uint8_t length = prefix.length - 1; length > 0; --length) {
    if (routes_of_length_.at(length) == 0) continue;
    const auto covering = routes_.find(IpPrefix{prefix.address, length}.network());
    if (covering != routes_.end()) {
      trie_->erase(key_of(prefix), prefix.length, covering->second, length);
      return;
    }
  }
  trie_->erase(key_of(prefix), prefix.length, FibEntry{}, 0);
}

void RouteTable::grow() {
  auto large = std::make_shared<PrefixTrie>(family_, large_root_bytes, nodes_, rcu_);
  for (const auto& [prefix, target] : routes_) {
    if (!large->insert(key_of(prefix), prefix.length, target)) return;
  }
  published_.store(large.get(), std::memory_order_release);
  rcu_.retire([small = std::exchange(trie_, large)] {});
}

}  // namespace ipoib
