#pragma once

#include <vector>

#include "base/token_bucket.hpp"
#include "device/interface_id.hpp"

namespace ipoib {

// A rate limit for all interfaces together, beside which each has a guaranteed rate of its own. So
// one tenant's flood cannot starve another, and floods on many interfaces add little to the total.
class SharedRate {
 public:
  static constexpr int guaranteed_per_second = 2000;
  static constexpr int guaranteed_burst = 128;

  SharedRate(int per_second, int burst)
      : shared_(per_second, burst),
        guaranteed_(max_interfaces, TokenBucket(guaranteed_per_second, guaranteed_burst)) {}

  bool allows(InterfaceId interface, Instant now) const noexcept {
    return guaranteed_[interface].allows(now) || shared_.allows(now);
  }
  bool take(InterfaceId interface, Instant now) noexcept {
    return guaranteed_[interface].take(now) || shared_.take(now);
  }

 private:
  TokenBucket shared_;
  std::vector<TokenBucket> guaranteed_;
};

}  // namespace ipoib
