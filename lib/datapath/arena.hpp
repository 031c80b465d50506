#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <vector>

#include "base/handle.hpp"

namespace ipoib {

// Zeroed address space that takes memory only where it is written. The tables live here, not in
// DPDK's heap, so that they can be large without every user reserving hugepages for that.
class Reservation : Pinned {
 public:
  explicit Reservation(size_t bytes);
  ~Reservation();
  void* start() const noexcept { return start_; }

 private:
  void* start_;
  size_t bytes_;
};

// An array whose elements start as zero bytes and never move.
template <typename T>
class SparseArray {
  static_assert(std::is_trivially_destructible_v<T>);

 public:
  explicit SparseArray(size_t count) : memory_(count * sizeof(T)) {}
  T* data() const noexcept { return static_cast<T*>(memory_.start()); }
  T& operator[](size_t index) const noexcept { return data()[index]; }

 private:
  Reservation memory_;
};

// A SparseArray that hands out its indices. 0 is never one, so that it can mean none.
template <typename T>
class Arena : public SparseArray<T> {
 public:
  explicit Arena(uint32_t capacity) : SparseArray<T>(size_t{capacity} + 1), capacity_(capacity) {}

  std::optional<uint32_t> allocate() {
    if (free_.empty()) return issued_ < capacity_ ? std::optional(++issued_) : std::nullopt;
    const uint32_t index = free_.back();
    free_.pop_back();
    return index;
  }
  void release(uint32_t index) { free_.push_back(index); }
  size_t in_use() const { return issued_ - free_.size(); }

 private:
  uint32_t capacity_;
  uint32_t issued_ = 0;
  std::vector<uint32_t> free_;
};

}  // namespace ipoib
