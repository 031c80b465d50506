#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/split_mix.hpp"
#include "base/time.hpp"

namespace ipoib::fabric {

// InfiniBand gives a time as a power of two, in units of 4.096 microseconds.
constexpr Duration time_of(uint8_t exponent) { return 4096ns * (int64_t{1} << (exponent & 31)); }

// At most one deadline for each key. Ties go by key, so that runs repeat.
template <typename Key>
class Agenda {
 public:
  void set(const Key& key, Instant due) {
    cancel(key);
    by_key_.emplace(key, due);
    by_time_.emplace(due, key);
  }
  void cancel(const Key& key) {
    if (auto node = by_key_.extract(key)) by_time_.erase({node.mapped(), key});
  }
  std::optional<Key> pop_due(Instant now) {
    if (by_time_.empty() || by_time_.begin()->first > now) return std::nullopt;
    const Key key = by_time_.begin()->second;
    cancel(key);
    return key;
  }
  bool contains(const Key& key) const { return by_key_.contains(key); }
  size_t size() const { return by_key_.size(); }

 private:
  std::map<Key, Instant> by_key_;
  std::set<std::pair<Instant, Key>> by_time_;
};

class Random : public SplitMix {
 public:
  using SplitMix::SplitMix;

  Duration between(Duration least, Duration most) {
    return least + Duration(next() % uint64_t((most - least).count() + 1));
  }
  // Doubles with each failure from `first` up to `most`, less up to a third at random.
  Duration back_off(uint32_t failures, Duration first, Duration most) {
    const Duration full = std::min(most, first * (1 << (std::clamp(failures, 1U, 16U) - 1)));
    return between(full * 2 / 3, full);
  }
};

}  // namespace ipoib::fabric
