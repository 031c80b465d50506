#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <optional>

#include "bench/traffic/results.hpp"

namespace ipoib::bench {

// Nanoseconds, in fixed memory. Each power of two has 128 buckets, so the error is below 0.8%.
class Histogram {
 public:
  static constexpr uint64_t largest = (uint64_t{1} << 40) - 1;  // 18 minutes

  void add(uint64_t value, uint64_t times = 1) noexcept {
    value = std::min(value, largest);
    const unsigned shift = std::bit_width(value >> (precision_bits + 1));
    buckets_[(shift << precision_bits) + (value >> shift)] += times;
    count_ += times;
    min_ = std::min(min_, value);
    max_ = std::max(max_, value);
  }
  void merge(const Histogram& other);

  // A percentile: 100 for `one_in` gives p99. Nothing with fewer than `one_in` samples.
  std::optional<uint64_t> tail(uint64_t one_in) const;
  Latency summary() const;

 private:
  static constexpr unsigned precision_bits = 7;

  std::array<uint64_t, (std::bit_width(largest) - precision_bits + 1) << precision_bits> buckets_{};
  uint64_t count_ = 0;
  uint64_t min_ = largest;
  uint64_t max_ = 0;
};

}  // namespace ipoib::bench
