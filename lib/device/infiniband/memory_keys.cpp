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
  if (regions_.contains(&pool)) return false;
  std::vector<KeyedRange> added = contiguous_ranges(pool);
  std::vector<hca::Owned<ibv_mr>> regions;
  for (KeyedRange& range : added) {
    regions.push_back(hca_.register_memory(reinterpret_cast<void*>(range.start), range.length));
    range.key = regions.back()->lkey;
  }
  regions_.emplace(&pool, std::move(regions));
  for (const KeyedRange& range : added) {
    ranges_.insert(std::ranges::upper_bound(ranges_, range.start, {}, &KeyedRange::start), range);
  }
  return true;
}

bool RegisteredMemory::keep_only(std::span<rte_mempool* const> pools) {
  return std::erase_if(regions_, [&](const auto& entry) {
           if (std::ranges::find(pools, entry.first) != pools.end()) return false;
           for (const hca::Owned<ibv_mr>& region : entry.second) {
             std::erase_if(ranges_,
                           [&](const KeyedRange& range) { return range.key == region->lkey; });
           }
           return true;
         }) != 0;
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
