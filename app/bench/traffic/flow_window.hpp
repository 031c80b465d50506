#pragma once

#include <algorithm>
#include <bitset>
#include <cstdint>

namespace ipoib::bench {

// Which of one flow's latest packets have arrived. Sequence numbers start at 0 and may wrap.
class FlowWindow {
 public:
  static constexpr uint32_t size = 2048;

  enum class Arrival : uint8_t {
    in_order,
    reordered,  // after a later one: RFC 4737 section 3
    duplicate,
    too_late,  // before the window, where it cannot be told from a duplicate
  };

  Arrival record(uint32_t sequence) noexcept {
    is_used_ = true;
    if (const uint32_t skipped = sequence - next_; skipped <= INT32_MAX) {
      for (uint32_t i = 0; i < std::min(skipped, size); ++i) seen_[(next_ + i) % size] = false;
      seen_[sequence % size] = true;
      next_ = sequence + 1;
      return Arrival::in_order;
    }
    if (next_ - sequence > size) return Arrival::too_late;
    if (seen_[sequence % size]) return Arrival::duplicate;
    seen_[sequence % size] = true;
    return Arrival::reordered;
  }

  bool is_used() const noexcept { return is_used_; }

 private:
  uint32_t next_ = 0;
  bool is_used_ = false;
  std::bitset<size> seen_;
};

}  // namespace ipoib::bench
