#pragma once

#include <algorithm>
#include <cstdint>

#include "base/time.hpp"

namespace ipoib {

inline constexpr uint32_t least_receive_depth = 1024;
inline constexpr uint32_t most_receive_depth = 8192;

// How long a ring holds what a link delivers at its full rate, in frames of so many bytes.
constexpr Duration ring_lasts(uint32_t depth, uint32_t frame_bytes, uint32_t megabits) {
  return 1000ns * (int64_t{depth} * frame_bytes * 8) / std::max(megabits, 1U);
}

// A receive ring must last while a worker wakes, from a deep idle state too. `megabits` is 0 for a
// link whose rate is not known yet, which is then taken for 100 Gb/s.
constexpr uint32_t receive_depth_for(uint32_t megabits, uint32_t frame_bytes) {
  uint32_t depth = least_receive_depth;
  while (depth < most_receive_depth &&
         ring_lasts(depth, frame_bytes, megabits != 0 ? megabits : 100'000) < 450us) {
    depth *= 2;
  }
  return depth;
}

}  // namespace ipoib
