#pragma once

#include <cstdint>

namespace ipoib {

struct LinkSpeed {
  uint32_t megabits = 0;  // 0 if unknown
  bool is_half_duplex = false;

  bool operator==(const LinkSpeed&) const = default;
};

}  // namespace ipoib
