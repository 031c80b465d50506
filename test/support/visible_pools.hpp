#pragma once

#include <rte_mempool.h>
#include <sanitizer/tsan_interface.h>

#include <span>
#include <string_view>

namespace ipoib {

// DPDK's mempool driver is not built with ThreadSanitizer, which would take a buffer's next user
// for a rival of its last. This makes the ordering that the driver's ring gives known. Call it
// before any pool is in use.
inline void show_pools_to_thread_sanitizer() {
  static rte_mempool_ops real;
  for (rte_mempool_ops& ops : std::span(rte_mempool_ops_table.ops, rte_mempool_ops_table.num_ops)) {
    if (std::string_view(ops.name) != "ring_mp_mc") continue;
    real = ops;
    // For each buffer and not for the pool, which would order all else that two threads do.
    ops.enqueue = [](rte_mempool* pool, void* const* buffers, unsigned count) {
      for (void* buffer : std::span(buffers, count)) __tsan_release(buffer);
      return real.enqueue(pool, buffers, count);
    };
    ops.dequeue = [](rte_mempool* pool, void** buffers, unsigned count) {
      const int error = real.dequeue(pool, buffers, count);
      for (void* buffer : std::span(buffers, error == 0 ? count : 0)) __tsan_acquire(buffer);
      return error;
    };
  }
}

}  // namespace ipoib
