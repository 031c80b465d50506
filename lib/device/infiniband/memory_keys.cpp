#include "device/infiniband/memory_keys.hpp"

#include <algorithm>

namespace ipoib {
namespace {

// With hugepages a pool has a chunk for every page, most of them one after another.
std::vector<KeyedRange> contiguous_ranges(rte_mempool& pool) {
  std::vector<KeyedRange> chunks;
  const rte_mempool_memhdr* chunk = nullptr;
  STAILQ_FOREACH(chunk, &pool.mem_list, next) {
    chunks.push_back({reinterpret_cast<uintptr_t>(chunk->addr), chunk->len});
  }
  std::ranges::sort(chunks, {}, &KeyedRange::start);

  std::vector<KeyedRange> merged;
  for (const KeyedRange& next : chunks) {
    if (!merged.empty() && next.start == merged.back().start + merged.back().length) {
      merged.back().length += next.length;
    } else {
      merged.push_back(next);
    }
  }
  if (merged.size() == 1) merged[0].whole_pool = &pool;
  return merged;
}

}  // namespace

bool RegisteredMemory::add(rte_mempool& pool) {
  if (std::ranges::count(pools_, &pool) != 0) return false;
  for (KeyedRange range : contiguous_ranges(pool)) {
    regions_.push_back(hca_.register_memory(reinterpret_cast<void*>(range.start), range.length));
    range.key = regions_.back()->lkey;
    ranges_.insert(std::ranges::upper_bound(ranges_, range.start, {}, &KeyedRange::start), range);
  }
  pools_.push_back(&pool);
  return true;
}

void MemoryKeys::examine(const rte_mempool& pool) noexcept {
  const auto found = std::ranges::find(ranges_, &pool, &KeyedRange::whole_pool);
  examined_ = &pool;
  key_of_examined_ = found != ranges_.end() ? std::optional(found->key) : std::nullopt;
}

KeyedRange MemoryKeys::search(uintptr_t address) const noexcept {
  const auto after = std::ranges::upper_bound(ranges_, address, {}, &KeyedRange::start);
  return after != ranges_.begin() && after[-1].contains(address) ? after[-1] : KeyedRange{};
}

}  // namespace ipoib
