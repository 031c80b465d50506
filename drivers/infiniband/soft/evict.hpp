#pragma once

#include <cstddef>
#include <cstdint>

namespace ipoib::hca::soft {

// Takes what a device has written out of the caches, as on a host without DDIO.
inline void evict(const void* start, size_t length) noexcept {
  constexpr uintptr_t line = 64;
  for (uintptr_t at = uintptr_t(start) & ~(line - 1); at < uintptr_t(start) + length; at += line) {
#ifdef __aarch64__
    asm volatile("dc civac, %0" : : "r"(at) : "memory");
#else
    __builtin_ia32_clflush(reinterpret_cast<const void*>(at));
#endif
  }
}

}  // namespace ipoib::hca::soft
