#pragma once

#include <cstdint>

namespace ipoib {

// SplitMix64. Unlike the standard distributions, it gives the same run with every library.
class SplitMix {
 public:
  explicit SplitMix(uint64_t seed) : state_(seed) {}

  uint64_t next() noexcept {
    uint64_t value = state_ += 0x9e37'79b9'7f4a'7c15;
    value = (value ^ (value >> 30)) * 0xbf58'476d'1ce4'e5b9;
    value = (value ^ (value >> 27)) * 0x94d0'49bb'1331'11eb;
    return value ^ (value >> 31);
  }

 private:
  uint64_t state_;
};

}  // namespace ipoib
