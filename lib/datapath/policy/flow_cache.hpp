#pragma once

#include <rte_hash_crc.h>

#include <vector>

#include "datapath/policy/classifier.hpp"

namespace ipoib::policy {

// One worker's cache of a Classifier's results for recent keys. rte_acl takes a step for each byte
// of a key, and most packets have the key of one that came shortly before.
template <Family IpVersion>
class FlowCache {
 public:
  explicit FlowCache(const Classifier& classifier)
      : classifier_(classifier), sets_(classifier.is_worth_caching() ? set_count : 0) {}

  // As Classifier::classify.
  void classify(std::span<const Key> keys, Classifier::Results& results) noexcept {
    if (sets_.empty()) return classifier_.classify(keys, results);
    if (keys_to_bypass_ > 0) {
      keys_to_bypass_ -= int(keys.size());
      return classifier_.classify(keys, results);
    }
    std::array<Set*, Classifier::most_keys> homes;
    for (size_t i = 0; i < keys.size(); ++i) {
      homes[i] = &sets_[hash_of(keys[i]) % set_count];
      __builtin_prefetch(homes[i]);
    }
    std::array<uint8_t, Classifier::most_keys> places;
    size_t missed = 0;
    for (size_t i = 0; i < keys.size(); ++i) {
      const Set& set = *homes[i];
      const Entry& entry = set[set[0].is_for(keys[i]) ? 0 : 1];
      if (entry.is_for(keys[i])) [[likely]] {
        results.set(i, entry.values);
      } else {
        places[missed] = i;
        missed_keys_[missed++] = keys[i];
      }
    }
    keep_score(keys.size(), missed);
    if (missed == 0) return;

    classifier_.classify(std::span(missed_keys_).first(missed), fresh_);
    for (size_t i = 0; i < missed; ++i) {
      Set& set = *homes[places[i]];
      set[1] = set[0];
      std::memcpy(set[0].key.data(), &missed_keys_[i], key_size);
      set[0].values = fresh_.first_four(i);
      results.set(places[i], set[0].values);
    }
  }

 private:
  static constexpr size_t set_count = 2048;
  // Enough to fill it and then to profit.
  static constexpr size_t trial_keys = 4 * set_count;
  static constexpr size_t key_size =
      offsetof(Key, addresses) + (IpVersion == Family::ipv4 ? 8 : 32);

  struct Entry {
    // No real key has its unused bytes set.
    std::array<uint8_t, key_size> key{0, 1};
    Classifier::Results::Four values{};

    bool is_for(const Key& other) const noexcept {
      return std::memcmp(key.data(), &other, key_size) == 0;
    }
  };
  using Set = std::array<Entry, 2>;  // the newer first

  // With far more flows than entries, lookups and inserts only add to the cost.
  void keep_score(size_t keys, size_t missed) noexcept {
    missed_ += missed;
    tried_ += keys;
    if (tried_ < trial_keys) return;
    if (missed_ > tried_ / 4 * 3) keys_to_bypass_ = 32 * trial_keys;
    tried_ = missed_ = 0;
  }

  static uint32_t hash_of(const Key& key) noexcept {
    const uint8_t* bytes = bytes_of(key).data();
    uint32_t hash = load<uint32_t>(bytes);
    for (size_t at = sizeof hash; at < key_size; at += sizeof(uint64_t)) {
      hash = rte_hash_crc_8byte(load<uint64_t>(bytes + at), hash);
    }
    return hash * 0x9e3779b1U >> 16;
  }

  const Classifier& classifier_;
  std::vector<Set> sets_;
  size_t tried_ = 0;
  size_t missed_ = 0;
  int keys_to_bypass_ = 0;
  std::array<Key, Classifier::most_keys> missed_keys_{};
  Classifier::Results fresh_;
};

}  // namespace ipoib::policy
