#pragma once

#include <rte_mempool.h>

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "device/infiniband/hca.hpp"

namespace ipoib {

struct KeyedRange {
  uintptr_t start = 0;
  size_t length = 0;
  uint32_t key = 0;
  const rte_mempool* whole_pool = nullptr;  // if the range is the whole of that pool

  bool contains(uintptr_t address) const noexcept { return address - start < length; }
};

// The pools that one HCA may read and write.
class RegisteredMemory {
 public:
  explicit RegisteredMemory(hca::Hca& hca) : hca_(hca) {}

  // False if it has the pool already.
  bool add(rte_mempool& pool);
  // Deregisters every other pool. False if there is none.
  bool keep_only(std::span<rte_mempool* const> pools);
  // Sorted by address.
  const std::vector<KeyedRange>& ranges() const { return ranges_; }

 private:
  hca::Hca& hca_;
  std::map<const rte_mempool*, std::vector<hca::Owned<ibv_mr>>> regions_;
  std::vector<KeyedRange> ranges_;
};

// One worker's lookup of lkeys by address. It caches the last range, which nearly always matches.
class MemoryKeys {
 public:
  // Takes the caller's ranges and leaves it the old ones, so that a worker frees nothing.
  void exchange(std::vector<KeyedRange>& ranges) noexcept {
    ranges_.swap(ranges);
    examined_ = nullptr;
    recent_ = {};
  }

  // Nothing if the memory is not registered.
  std::optional<uint32_t> find(uintptr_t address) noexcept {
    if (!recent_.contains(address)) [[unlikely]] {
      recent_ = search(address);
      if (recent_.length == 0) return std::nullopt;
    }
    return recent_.key;
  }
  // For a buffer of a registered pool.
  uint32_t key_for(uintptr_t address) noexcept { return find(address).value_or(0); }
  // If one key covers the whole pool, as it nearly always does.
  std::optional<uint32_t> key_for_all(const rte_mempool& pool) noexcept {
    if (&pool != examined_) [[unlikely]]
      examine(pool);
    return key_of_examined_;
  }

 private:
  KeyedRange search(uintptr_t address) const noexcept;
  void examine(const rte_mempool& pool) noexcept;

  const rte_mempool* examined_ = nullptr;
  std::optional<uint32_t> key_of_examined_;
  KeyedRange recent_;
  std::vector<KeyedRange> ranges_;
};

}  // namespace ipoib
