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
    // While nothing is missing, a flow touches one cache line.
    if (sequence == next_ && missing_count_ == 0) [[likely]] {
      ++next_;
      return Arrival::in_order;
    }
    return record_among_gaps(sequence);
  }

  bool is_used() const noexcept { return is_used_; }

 private:
  [[gnu::noinline]] Arrival record_among_gaps(uint32_t sequence) noexcept {
    if (const uint32_t skipped = sequence - next_; skipped <= INT32_MAX) {
      for (uint32_t i = 0; i < std::min(skipped, size); ++i) set_missing(next_ + i, true);
      set_missing(sequence, false);
      next_ = sequence + 1;
      return Arrival::in_order;
    }
    if (next_ - sequence > size) return Arrival::too_late;
    if (!missing_[sequence % size]) return Arrival::duplicate;
    set_missing(sequence, false);
    return Arrival::reordered;
  }
  void set_missing(uint32_t sequence, bool missing) noexcept {
    missing_count_ += int(missing) - int(missing_[sequence % size]);
    missing_[sequence % size] = missing;
  }

  uint32_t next_ = 0;
  uint16_t missing_count_ = 0;
  bool is_used_ = false;
  std::bitset<size> missing_;
};

}  // namespace ipoib::bench
