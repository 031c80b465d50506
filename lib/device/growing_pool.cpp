#include "device/growing_pool.hpp"

#include <algorithm>
#include <array>
#include <span>

namespace ipoib {
namespace {

// Each costs a cache miss, so this is a few milliseconds.
constexpr unsigned most_sorted_at_once = 32768;

}  // namespace

GrowingPool::GrowingPool(unsigned most_buffers, uint16_t bytes, int socket, unsigned cache)
    : pool_(create_empty_pool({most_buffers, bytes, socket, cache})) {}

std::vector<rte_mempool*> GrowingPool::slabs() const {
  std::vector<rte_mempool*> all(slabs_.size());
  std::ranges::transform(slabs_, all.begin(), &Pool::get);
  return all;
}

unsigned GrowingPool::buffers() const {
  unsigned count = 0;
  for (const Pool& slab : slabs_) count += slab->size;
  return count;
}

void GrowingPool::add(Pool slab) { slabs_.push_back(std::move(slab)); }

void GrowingPool::keep(unsigned count) {
  size_t needed = 0;
  for (unsigned have = 0; have < count && needed < slabs_.size(); ++needed) {
    have += slabs_[needed]->size;
    if (needed >= in_service_) lend(slabs_[needed].get());
  }
  in_service_ = needed;
}

// An mbuf is freed into the pool that it names. The header before it still names the slab.
void GrowingPool::lend(rte_mempool* slab) {
  std::vector<void*> buffers(rte_mempool_avail_count(slab));
  if (buffers.empty() || rte_mempool_get_bulk(slab, buffers.data(), buffers.size()) != 0) return;
  for (void* buffer : buffers) static_cast<rte_mbuf*>(buffer)->pool = get();
  pool_->size += buffers.size();
  rte_mempool_generic_put(get(), buffers.data(), buffers.size(), nullptr);
}

std::vector<Pool> GrowingPool::collect() {
  std::vector<rte_mempool*> withdrawn = slabs();
  withdrawn.erase(withdrawn.begin(), withdrawn.begin() + ptrdiff_t(in_service_));
  std::ranges::sort(withdrawn);

  // A few at a time, so that the workers do not run short. The ring is first in, first out.
  std::array<void*, burst_capacity> room;
  for (unsigned left = std::min(uncached_count(get()), most_sorted_at_once); left > 0;) {
    const auto some = std::span(room).first(std::min<size_t>(left, room.size()));
    if (rte_mempool_generic_get(get(), some.data(), some.size(), nullptr) != 0) break;
    left -= some.size();
    unsigned kept = 0;
    for (void* buffer : some) {
      rte_mempool* const slab = rte_mempool_from_obj(buffer);
      if (std::ranges::binary_search(withdrawn, slab)) {
        rte_mempool_put(slab, buffer);
      } else {
        some[kept++] = buffer;
      }
    }
    rte_mempool_generic_put(get(), some.data(), kept, nullptr);
    pool_->size -= some.size() - kept;
  }

  std::vector<Pool> whole;
  for (Pool& slab : std::span(slabs_).subspan(in_service_)) {
    if (uncached_count(slab.get()) == slab->size) whole.push_back(std::move(slab));
  }
  std::erase(slabs_, nullptr);
  return whole;
}

}  // namespace ipoib
