#pragma once

#include <atomic>
#include <vector>

#include "protocol/wire/bytes.hpp"

namespace ipoib::inspect {

// A bounded queue of records of any size, from one thread to one other. None is ever split.
class RecordRing {
 public:
  explicit RecordRing(size_t capacity) : bytes_(capacity) {}

  // The room to fill before push(). Empty if the ring is too full.
  MutableBytes back(size_t size) noexcept {
    const uint64_t tail = tail_.load(std::memory_order_relaxed);
    const size_t at = tail % bytes_.size();
    const size_t skipped = at + span_of(size) > bytes_.size() ? bytes_.size() - at : 0;
    next_tail_ = tail + skipped + span_of(size);
    if (next_tail_ - head_.load(std::memory_order_acquire) > bytes_.size()) return {};
    if (skipped != 0) store(&bytes_[at], skip_mark);
    uint8_t* start = &bytes_[skipped != 0 ? 0 : at];
    store(start, uint64_t{size});
    return {start + sizeof(uint64_t), size};
  }
  void push() noexcept { tail_.store(next_tail_, std::memory_order_release); }

  // The oldest record, valid until pop(). Empty if there is none.
  Bytes front() noexcept {
    const uint64_t head = head_.load(std::memory_order_relaxed);
    if (head == tail_.load(std::memory_order_acquire)) return {};
    const size_t at = head % bytes_.size();
    const size_t skipped = load<uint64_t>(&bytes_[at]) == skip_mark ? bytes_.size() - at : 0;
    const uint8_t* start = &bytes_[skipped != 0 ? 0 : at];
    const auto size = load<uint64_t>(start);
    next_head_ = head + skipped + span_of(size);
    return {start + sizeof(uint64_t), size};
  }
  void pop() noexcept { head_.store(next_head_, std::memory_order_release); }

 private:
  static constexpr uint64_t skip_mark = UINT64_MAX;

  // With its length before it, and padded to keep the next length whole.
  static size_t span_of(size_t size) noexcept { return sizeof(uint64_t) + (size + 7) / 8 * 8; }

  std::vector<uint8_t> bytes_;
  alignas(64) std::atomic<uint64_t> head_{0};
  uint64_t next_head_ = 0;
  alignas(64) std::atomic<uint64_t> tail_{0};
  uint64_t next_tail_ = 0;
};

}  // namespace ipoib::inspect
