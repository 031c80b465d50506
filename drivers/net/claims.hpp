#pragma once

#include <map>

#include "base/time.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib::net {

// The IP addresses that the application has given as its own in ARP and ND. Its MAC never changes,
// so it has no cause to announce them when the QPN or LID behind that does. The driver must.
class Claims {
 public:
  // Past it, the one that was used longest ago makes room.
  static constexpr size_t capacity = 256;

  void add(const IpAddress& address, Instant now) {
    if (!address.is_unicast() || !last_used_.insert_or_assign(address, now).second) return;
    ++changes_;
    if (last_used_.size() <= capacity) return;
    last_used_.erase(
        std::ranges::min_element(last_used_, {}, [](const auto& claim) { return claim.second; }));
  }
  // Another host has taken it over.
  void yield(const IpAddress& address) { changes_ += last_used_.erase(address); }

  const std::map<IpAddress, Instant>& all() const { return last_used_; }
  uint64_t changes() const { return changes_; }

  // The R flag of its NAs. One without it would make hosts drop it as their default router.
  bool is_router = false;

 private:
  std::map<IpAddress, Instant> last_used_;
  uint64_t changes_ = 0;
};

}  // namespace ipoib::net
