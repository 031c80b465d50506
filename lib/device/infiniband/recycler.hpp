#pragma once

#include <rte_mbuf.h>

#include <array>

namespace ipoib {

// Fast free: returns plain buffers to their pool in bulk, without reading their mbufs.
class Recycler {
 public:
  static constexpr size_t capacity = 128;

  // Where to put `count` of them, at most `capacity`.
  rte_mbuf** room_for(rte_mempool* pool, size_t count) noexcept {
    if (pool != pool_ || count_ + count > capacity) [[unlikely]] {
      flush();
      pool_ = pool;
    }
    return &buffers_[std::exchange(count_, count_ + count)];
  }

  void flush() noexcept {
    if (count_ == 0) return;
    rte_mempool_put_bulk(pool_, reinterpret_cast<void**>(buffers_.data()),
                         std::exchange(count_, 0));
  }

 private:
  rte_mempool* pool_ = nullptr;
  size_t count_ = 0;
  std::array<rte_mbuf*, capacity> buffers_{};
};

}  // namespace ipoib
