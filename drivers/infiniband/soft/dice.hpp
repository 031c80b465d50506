#pragma once

#include <cstdint>

#include "base/split_mix.hpp"

namespace ipoib::hca::soft {

class Dice : public SplitMix {
 public:
  using SplitMix::SplitMix;

  bool chance(uint8_t percent) noexcept { return percent != 0 && next() % 100 < percent; }
};

}  // namespace ipoib::hca::soft
