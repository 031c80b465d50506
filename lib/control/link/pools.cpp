#include "control/link/pools.hpp"

#include <algorithm>
#include <iterator>

#include "datapath/workers.hpp"

namespace ipoib {
namespace {

constexpr uint16_t control_buffer_bytes = 256;
// For each worker. It covers 250 kernel devices with their host interfaces, and costs only a ring.
constexpr unsigned growing_capacity = 200'000;
constexpr Duration collection_interval = 1s;

uint16_t size_class(BufferNeed need) { return std::max(need.bytes, standard_buffer_bytes); }

unsigned kept_by(std::span<const BufferNeed> needs) {
  unsigned kept = 0;
  for (const BufferNeed need : needs) kept += need.kept_after_sending;
  return kept;
}

bool is_all_free(const Pool& pool) { return uncached_count(pool.get()) == pool->size; }

}  // namespace

Pools::Pools(std::vector<int> worker_sockets, const Allowance& allowance)
    : worker_sockets_(std::move(worker_sockets)),
      allowance_(allowance),
      reserve_(create_pool(allowance.reserve, control_buffer_bytes, SOCKET_ID_ANY, 0)) {
  for (const int socket : worker_sockets_) ++workers_by_socket_[socket];
}

Pools::Lease::~Lease() {
  pools_.control_buffers_leased_ -= need_.kept_after_sending;
  set_.leased -= need_.count;
}

bool Pools::Lease::is_of_only_pool() const {
  return set_.fixed.size() == 1 && std::ranges::all_of(pools_.sets_, [this](const Set& other) {
           return &other == &set_ || other.fixed.empty();
         });
}

void Pools::Growth::allocate() {
  for (const PoolShape& shape : std::span(shapes_).subspan(pools_.size())) {
    pools_.push_back(create_pool(shape.count, shape.bytes, shape.socket, shape.cache));
  }
}

Pools::Set& Pools::take(BufferNeed need) {
  const size_t kind = need.is_copied ? 1 : 0;
  const auto find_promise = [&] {
    return std::ranges::find_if(sets_, [&](const Set& set) {
      return set.bytes == size_class(need) && set.promised[kind] >= need.count;
    });
  };
  if (find_promise() == sets_.end() || control_buffers_promised_ < need.kept_after_sending) {
    expect({&need, 1});
  }
  control_buffers_promised_ -= need.kept_after_sending;
  control_buffers_leased_ += need.kept_after_sending;
  Set& promised = *find_promise();
  promised.promised[kind] -= need.count;
  // The port that this one replaces may have made room since.
  Set& set = sets_.front().has_room(promised.bytes, need.count) ? sets_.front() : promised;
  set.leased += need.count;
  return set;
}

unsigned Pools::buffers_on(int socket, unsigned for_each_worker) const {
  // A cache may grow to one and a half times its size, and the control core has one too.
  const unsigned cached = allowance_.cache * 3 / 2;
  return workers_by_socket_.at(socket) * (for_each_worker + allowance_.in_flight + cached) +
         allowance_.held + cached;
}

std::vector<Pools::Share> Pools::shares_of(std::span<const BufferNeed> needs) {
  std::map<uint16_t, std::array<unsigned, 2>> totals;
  for (const BufferNeed need : needs) {
    totals[size_class(need)][need.is_copied ? 1 : 0] += need.count;
  }
  std::vector<Share> shares;
  for (const auto& [bytes, counts] : totals) {
    const auto [by_devices, copied] = counts;
    // What is copied into must not keep the pool of a later device from going with it.
    if (sets_.empty() ? shares.empty() : sets_.front().has_room(bytes, by_devices + copied)) {
      shares.push_back(share_of(bytes, counts, /*grows=*/false));
      continue;
    }
    if (by_devices != 0 || copied == 0) {
      shares.push_back(share_of(bytes, {by_devices, 0}, /*grows=*/false));
    }
    if (copied != 0) shares.push_back(share_of(bytes, {0, copied}, /*grows=*/true));
  }
  return shares;
}

Pools::Share Pools::share_of(uint16_t bytes, std::array<unsigned, 2> counts, bool grows) {
  const unsigned count = counts[0] + counts[1];
  const auto found = std::ranges::find_if(sets_, [&](const Set& set) {
    return set.fixed.empty() == grows && set.has_room(bytes, count);
  });
  Share share{bytes, counts, grows, found != sets_.end() ? &*found : nullptr};
  const bool is_new = share.set == nullptr;
  for (const auto& [socket, workers] : workers_by_socket_) {
    const unsigned needed = buffers_on(socket, count + (is_new ? 0 : share.set->wanted()));
    if (!grows) {
      if (is_new) share.shapes.push_back({needed, bytes, socket, allowance_.cache});
      continue;
    }
    for (unsigned have = is_new ? 0 : share.set->growing.at(socket).buffers(); have < needed;
         have += allowance_.in_flight) {
      share.shapes.push_back({allowance_.in_flight, bytes, socket, 0});
    }
  }
  return share;
}

unsigned Pools::spare_control_buffers() const {
  unsigned count = 0;
  for (const Pool& pool : control_pools_) count += pool->size;
  return count - control_buffers_leased_ - control_buffers_promised_;
}

Pools::Growth Pools::plan(std::span<const BufferNeed> needs) {
  Growth growth;
  growth.needs_.assign(needs.begin(), needs.end());
  for (const Share& share : shares_of(needs)) {
    std::ranges::copy(share.shapes, std::back_inserter(growth.shapes_));
  }
  if (const unsigned spare = spare_control_buffers(); kept_by(needs) > spare) {
    growth.shapes_.push_back({kept_by(needs) - spare, control_buffer_bytes, SOCKET_ID_ANY, 0});
  }
  return growth;
}

Pools::Growth Pools::plan_restart(std::span<const BufferNeed> needs) const {
  std::map<uint16_t, unsigned> counts;
  for (const BufferNeed need : needs) counts[size_class(need)] += need.count;
  Growth growth;
  const auto add_shortfall = [&growth](PoolShape shape, size_t& returning_bytes) {
    const size_t covered = std::min<size_t>(shape.count, returning_bytes / shape.bytes);
    returning_bytes -= covered * shape.bytes;
    shape.count -= covered;
    if (shape.count != 0) growth.shapes_.push_back(shape);
  };
  for (const auto& [socket, workers] : workers_by_socket_) {
    size_t returning_bytes = 0;
    for (const Set& set : sets_) {
      const size_t buffers =
          set.fixed.empty() ? set.growing.at(socket).buffers() : set.fixed.at(socket)->size;
      returning_bytes += buffers * set.bytes;
    }
    for (const auto& [bytes, count] : counts) {
      add_shortfall({buffers_on(socket, count), bytes, socket, 0}, returning_bytes);
    }
  }
  size_t control_bytes = 0;
  for (const Pool& pool : control_pools_)
    control_bytes += size_t{pool->size} * control_buffer_bytes;
  add_shortfall({kept_by(needs), control_buffer_bytes, SOCKET_ID_ANY, 0}, control_bytes);
  return growth;
}

void Pools::adopt(Growth growth) {
  // Leases and pools may have come or gone since the plan.
  if (Growth now = plan(growth.needs_); now.shapes_ != growth.shapes_) growth = std::move(now);
  growth.allocate();
  std::vector<Share> shares = shares_of(growth.needs_);
  std::list<Set> added;
  for (Share& share : shares) {
    if (share.set != nullptr) continue;
    const unsigned capacity =
        share.counts[0] + share.counts[1] + (share.grows ? growing_capacity : 0);
    share.set = &added.emplace_back(Set{share.bytes, capacity});
    if (!share.grows) continue;
    for (const auto& [socket, workers] : workers_by_socket_) {
      share.set->growing.try_emplace(socket, buffers_on(socket, capacity) + allowance_.in_flight,
                                     share.bytes, socket, allowance_.cache);
    }
  }
  announce(growth.pools_);

  sets_.splice(sets_.end(), added);
  auto next = growth.pools_.begin();
  for (const Share& share : shares) {
    Set& set = *share.set;
    for (const PoolShape& shape : share.shapes) {
      if (share.grows) {
        set.growing.at(shape.socket).add(std::move(*next++));
      } else {
        set.fixed.emplace(shape.socket, std::move(*next++));
      }
    }
    set.promised = {set.promised[0] + share.counts[0], set.promised[1] + share.counts[1]};
    resize(set);
  }
  if (next != growth.pools_.end()) control_pools_.push_back(std::move(*next));
  control_buffers_promised_ += kept_by(growth.needs_);
}

void Pools::announce(const std::vector<Pool>& arriving) {
  const auto tell_watches = [this] {
    for (const Watch* watch : watches_) watch->on_change_();
  };
  arriving_ = arriving;
  try {
    tell_watches();
  } catch (...) {
    arriving_ = {};
    tell_watches();
    throw;
  }
  arriving_ = {};
}

void Pools::resize(Set& set) const {
  for (auto& [socket, pool] : set.growing) {
    pool.keep(set.wanted() == 0 ? 0 : buffers_on(socket, set.wanted()));
  }
}

void Pools::trim() {
  for (Set& set : sets_) set.promised = {};
  control_buffers_promised_ = 0;
  next_collection_ = {};
}

bool Pools::collect(Workers& workers, Instant now) {
  if (now < next_collection_) return true;
  next_collection_ = now + collection_interval;
  for (Set& set : sets_) resize(set);
  const std::vector<rte_mempool*> draining = shrinking();
  if (draining.empty() && spare_control_buffers() == 0) return true;
  if (!workers.are_responsive()) return false;
  const auto flush_caches = [&draining] {
    for (rte_mempool* pool : draining) rte_mempool_cache_flush(nullptr, pool);
  };
  workers.run_on_all([&](Worker&) { flush_caches(); });
  flush_caches();
  std::vector<Pool> unused = take_unused();
  if (unused.empty()) return true;
  announce({});
  // The worker that freed the last buffer may not have left the pool's code yet.
  workers.run_on_all([](Worker&) {});
  // DPDK clears the memory that it takes back, which is too slow for the control core.
  freeing_ = std::async(std::launch::async,
                        [before = std::move(freeing_), pools = std::move(unused)]() mutable {
                          before = {};
                          pools.clear();
                        });
  return true;
}

std::vector<rte_mempool*> Pools::shrinking() const {
  std::vector<rte_mempool*> pools;
  for (const Set& set : sets_) {
    for (const auto& [socket, pool] : set.growing) {
      if (pool.is_shrinking()) pools.push_back(pool.get());
    }
    if (set.wanted() != 0 || &set == &sets_.front()) continue;
    for (const auto& [socket, pool] : set.fixed) pools.push_back(pool.get());
  }
  return pools;
}

std::vector<Pool> Pools::take_unused() {
  std::vector<Pool> unused;
  for (auto next = sets_.begin(); next != sets_.end();) {
    const auto set = next++;
    bool is_unused = set->wanted() == 0 && set != sets_.begin();
    for (auto& [socket, pool] : set->growing) {
      if (pool.is_shrinking()) std::ranges::move(pool.collect(), std::back_inserter(unused));
      is_unused &= pool.buffers() == 0;
    }
    for (const auto& [socket, pool] : set->fixed) is_unused &= is_all_free(pool);
    if (!is_unused) continue;
    for (auto& [socket, pool] : set->fixed) unused.push_back(std::move(pool));
    for (auto& [socket, pool] : set->growing) unused.push_back(pool.release());
    sets_.erase(set);
  }

  unsigned spare = spare_control_buffers();
  for (Pool& pool : control_pools_) {
    if (pool->size > spare || !is_all_free(pool)) continue;
    spare -= pool->size;
    unused.push_back(std::move(pool));
  }
  std::erase(control_pools_, nullptr);
  return unused;
}

rte_mempool* Pools::for_control_frame() const {
  for (const Pool& pool : control_pools_) {
    if (rte_mempool_empty(pool.get()) == 0) return pool.get();
  }
  return reserve();
}

std::vector<rte_mempool*> Pools::all() const {
  std::vector<rte_mempool*> pools{reserve()};
  for (const Set& set : sets_) {
    for (const auto& [socket, workers] : workers_by_socket_) pools.push_back(set.on(socket));
  }
  std::ranges::transform(control_pools_, std::back_inserter(pools), &Pool::get);
  return pools;
}

std::vector<rte_mempool*> Pools::memory() const {
  std::vector<rte_mempool*> pools{reserve()};
  for (const Set& set : sets_) {
    for (const auto& [socket, pool] : set.fixed) pools.push_back(pool.get());
    for (const auto& [socket, pool] : set.growing) {
      std::ranges::copy(pool.slabs(), std::back_inserter(pools));
    }
  }
  std::ranges::transform(control_pools_, std::back_inserter(pools), &Pool::get);
  std::ranges::transform(arriving_, std::back_inserter(pools), &Pool::get);
  return pools;
}

}  // namespace ipoib
