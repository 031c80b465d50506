#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace ipoib {

// A bounded single-producer, single-consumer queue of values.
template <typename T, uint32_t Capacity>
class SpscRing {
  static_assert(std::has_single_bit(Capacity));

 public:
  // The slot to fill before push(), or null if the ring is full.
  T* back() noexcept {
    const uint32_t tail = tail_.load(std::memory_order_relaxed);
    if (tail - head_.load(std::memory_order_acquire) == Capacity) return nullptr;
    return &slots_[tail % Capacity];
  }
  void push() noexcept { advance(tail_); }
  bool try_push(const T& value) noexcept {
    T* slot = back();
    if (slot == nullptr) return false;
    *slot = value;
    push();
    return true;
  }

  // The oldest value, valid until pop(), or null if the ring is empty.
  T* front() noexcept {
    const uint32_t head = head_.load(std::memory_order_relaxed);
    return head == tail_.load(std::memory_order_acquire) ? nullptr : &slots_[head % Capacity];
  }
  void pop() noexcept { advance(head_); }

  // Consumes up to `most` values. Returns whether some are left.
  bool drain(uint32_t most, const auto& handle) {
    for (; most > 0 && front() != nullptr; --most, pop()) handle(*front());
    return front() != nullptr;
  }

  uint32_t size() const noexcept {
    return tail_.load(std::memory_order_relaxed) - head_.load(std::memory_order_relaxed);
  }
  static constexpr uint32_t capacity() { return Capacity; }

 private:
  static void advance(std::atomic<uint32_t>& index) noexcept {
    index.store(index.load(std::memory_order_relaxed) + 1, std::memory_order_release);
  }

  alignas(64) std::atomic<uint32_t> head_{0};
  alignas(64) std::atomic<uint32_t> tail_{0};
  alignas(64) std::array<T, Capacity> slots_;
};

}  // namespace ipoib
