#include "bench/traffic/histogram.hpp"

namespace ipoib::bench {

void Histogram::merge(const Histogram& other) {
  for (size_t i = 0; i < buckets_.size(); ++i) buckets_[i] += other.buckets_[i];
  count_ += other.count_;
  min_ = std::min(min_, other.min_);
  max_ = std::max(max_, other.max_);
}

std::optional<uint64_t> Histogram::tail(uint64_t one_in) const {
  if (count_ < one_in) return std::nullopt;
  const uint64_t rank = count_ - count_ / one_in;
  size_t index = 0;
  for (uint64_t seen = buckets_[0]; seen < rank; seen += buckets_[index]) ++index;
  const size_t shift = std::max<size_t>(index >> precision_bits, 1) - 1;
  const uint64_t top_of_bucket = ((index - (shift << precision_bits) + 1) << shift) - 1;
  return std::min(top_of_bucket, max_);
}

Latency Histogram::summary() const {
  if (count_ == 0) return {};
  const auto microseconds = [](std::optional<uint64_t> nanoseconds) {
    return nanoseconds ? std::optional(double(*nanoseconds) / 1000) : std::nullopt;
  };
  return {microseconds(min_), microseconds(tail(2)), microseconds(tail(100)),
          microseconds(tail(1000)), microseconds(max_)};
}

}  // namespace ipoib::bench
