#pragma once

#include <cstdint>

namespace ipoib::hca::soft {

// SplitMix64. Unlike the standard distributions, it gives the same run with every library.
class Dice {
 public:
  explicit Dice(uint64_t seed = 0) : state_(seed) {}

  uint64_t next() noexcept {
    uint64_t value = state_ += 0x9e37'79b9'7f4a'7c15;
    value = (value ^ value >> 30) * 0xbf58'476d'1ce4'e5b9;
    value = (value ^ value >> 27) * 0x94d0'49bb'1331'11eb;
    return value ^ value >> 31;
  }
  bool chance(uint8_t percent) noexcept { return percent != 0 && next() % 100 < percent; }

 private:
  uint64_t state_;
};

}  // namespace ipoib::hca::soft
