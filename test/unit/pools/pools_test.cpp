// However leases come and go, the pools stay near what a fresh start would have.
#include "control/link/pools.hpp"

#include <gtest/gtest.h>
#include <rte_malloc.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <random>
#include <set>
#include <thread>

#include "base/error.hpp"
#include "datapath/tables.hpp"
#include "datapath/workers.hpp"

namespace ipoib {
namespace {

constexpr Pools::Allowance allowance{.in_flight = 256, .held = 256, .reserve = 63, .cache = 32};
constexpr unsigned worker_count = 2;
constexpr unsigned allowed = worker_count * (256 + 48) + 256 + 48;
constexpr unsigned slab = allowance.in_flight;

constexpr BufferNeed adapter{512};
constexpr BufferNeed nic{.count = 256, .kept_after_sending = 128};
constexpr BufferNeed tap{.count = 32, .is_copied = true};

size_t heap_in_use() {
  rte_malloc_socket_stats stats{};
  rte_malloc_get_socket_stats(0, &stats);
  return stats.heap_allocsz_bytes;
}

class PoolsTest : public testing::Test {
 protected:
  PoolsTest() {
    pools.expect(std::array{adapter, tap});
    first_adapter.emplace(pools, adapter);
    first_tap.emplace(pools, tap);
    at_start = buffers();
  }

  unsigned buffers() const {
    unsigned count = 0;
    for (const rte_mempool* pool : pools.memory()) count += pool->size;
    return count;
  }
  void collect() {
    pools.trim();
    while (!pools.collect(workers, now += 1s)) workers.advance();
  }
  static std::vector<rte_mbuf*> take_all(rte_mempool* pool) {
    std::vector<rte_mbuf*> taken;
    for (rte_mbuf* one = rte_pktmbuf_alloc(pool); one != nullptr; one = rte_pktmbuf_alloc(pool)) {
      taken.push_back(one);
    }
    return taken;
  }

  Tables tables{worker_count, 1};
  Pools pools{{0, 0}, allowance};
  Workers workers{{.lcores = {1, 2}}, tables};
  Instant now{1h};
  std::optional<Pools::Lease> first_adapter;
  std::optional<Pools::Lease> first_tap;
  std::deque<Pools::Lease> leases;
  unsigned at_start = 0;
};

TEST_F(PoolsTest, TheStartHasOnePool) {
  EXPECT_EQ(first_tap->pool_of(0), first_adapter->pool_of(1));
  EXPECT_EQ(pools.general(0)->size, allowed + worker_count * (adapter.count + tap.count));
}

TEST_F(PoolsTest, HostInterfacesThatComeOneByOneShareAPoolAndItsAllowance) {
  for (unsigned count = 1; count < 250; ++count) {
    leases.emplace_back(pools, tap);
    collect();
    const unsigned needed = allowed + worker_count * count * tap.count;
    ASSERT_GE(leases.front().pool_of(0)->size, needed);
    ASSERT_LT(buffers(), at_start + needed + slab);
  }
  EXPECT_EQ(pools.all().size(), 3U);
  EXPECT_TRUE(first_adapter->is_of_only_pool());

  rte_mempool* const pool = leases.back().pool_of(0);
  std::vector<rte_mbuf*> taken = take_all(pool);
  EXPECT_EQ(std::set(taken.begin(), taken.end()).size(), pool->size);
  EXPECT_TRUE(std::ranges::all_of(taken, [&](const rte_mbuf* one) { return one->pool == pool; }));
  EXPECT_EQ(rte_pktmbuf_data_room_size(pool), taken[0]->buf_len);
  free_packets(taken);

  while (leases.size() > 1) leases.pop_back();
  collect();
  EXPECT_LT(buffers(), at_start + allowed + worker_count * tap.count + slab);
  leases.clear();
  collect();
  EXPECT_EQ(buffers(), at_start);
  EXPECT_EQ(pools.all().size(), 2U);
}

TEST_F(PoolsTest, MemoryStaysWhileOneOfItsBuffersIsOut) {
  for (const BufferNeed need : {tap, adapter}) {
    rte_mbuf* const packet = rte_pktmbuf_alloc(leases.emplace_back(pools, need).pool_of(0));
    const rte_mempool* const owner = rte_mempool_from_obj(packet);
    leases.clear();
    collect();
    EXPECT_EQ(buffers(), at_start + owner->size);
    EXPECT_EQ(std::ranges::count(pools.memory(), owner), 1);

    workers.run_on(1, [&](Worker&) { rte_pktmbuf_free(packet); });  // into its cache
    collect();
    EXPECT_EQ(buffers(), at_start);
  }
}

TEST_F(PoolsTest, AWithdrawnSlabServesAgainBeforeANewOneIsMade) {
  rte_mempool* const pool = leases.emplace_back(pools, tap).pool_of(0);
  const unsigned grown = buffers();
  std::vector<rte_mbuf*> taken = take_all(pool);
  const std::span out(taken);
  free_packets(out.subspan(0, slab / 2));
  leases.clear();
  collect();
  EXPECT_EQ(leases.emplace_back(pools, tap).pool_of(0), pool);
  free_packets(out.subspan(slab / 2));
  EXPECT_EQ(buffers(), grown);
  EXPECT_EQ(rte_mempool_avail_count(pool), grown - at_start);
}

TEST_F(PoolsTest, APortThatReplacesAnotherTakesItsBuffers) {
  pools.expect(std::array{adapter});
  first_adapter.emplace(pools, adapter);
  EXPECT_EQ(first_adapter->pool_of(0), pools.general(0));
  collect();
  EXPECT_EQ(buffers(), at_start);
  EXPECT_TRUE(first_adapter->is_of_only_pool());
}

TEST_F(PoolsTest, APromiseLastsUntilItIsWithdrawn) {
  const std::array needs{nic, tap};
  Pools::Growth growth = pools.plan(needs);
  std::jthread([&] { growth.allocate(); }).join();
  const size_t allocated = heap_in_use();
  EXPECT_EQ(buffers(), at_start);
  pools.adopt(std::move(growth));
  EXPECT_LT(heap_in_use(), allocated + (8 << 20)) << "more than the growing pool's ring";

  const std::vector<rte_mempool*> promised = pools.memory();
  pools.collect(workers, now += 1min);
  for (const BufferNeed need : needs) leases.emplace_back(pools, need);
  EXPECT_EQ(pools.memory(), promised);

  leases.clear();
  pools.expect(std::array{nic, nic, tap});
  collect();
  EXPECT_EQ(buffers(), at_start);
}

TEST_F(PoolsTest, TooLittleMemoryLeavesNothingBehind) {
  const size_t before = heap_in_use();
  EXPECT_THROW(pools.expect(std::array{nic, BufferNeed{.count = 190'000, .is_copied = true}}),
               Error);
  EXPECT_EQ(heap_in_use(), before);
  EXPECT_EQ(buffers(), at_start);
}

TEST_F(PoolsTest, ARestartNeedsOnlyWhatThePoolsWillNotGiveBack) {
  const auto takes = [this](std::initializer_list<BufferNeed> needs) {
    const size_t before = heap_in_use();
    Pools::Growth shortfall = pools.plan_restart(needs);
    shortfall.allocate();
    return heap_in_use() - before;
  };
  EXPECT_EQ(takes({adapter, tap}), 0U);
  EXPECT_EQ(takes({adapter}), 0U);
  EXPECT_GT(takes({adapter, tap, tap}), size_t{worker_count} * tap.count * standard_buffer_bytes);
  EXPECT_LT(takes({adapter, tap, tap}), size_t{adapter.count} * standard_buffer_bytes);
  EXPECT_THROW(takes({BufferNeed{190'000}}), Error);
}

TEST_F(PoolsTest, AWatchSeesEachChangeAndMayRefuseNewMemory) {
  std::vector<rte_mempool*> registered = pools.memory();
  const std::vector<rte_mempool*> first = registered;
  size_t limit = first.size();
  const Pools::Watch watch(pools, [&] { registered = pools.memory(); });
  const Pools::Watch memlock(pools, [&] {
    if (pools.memory().size() > limit) throw Error("over the limit");
  });
  const size_t before = heap_in_use();
  EXPECT_THROW(pools.expect(std::array{nic, tap}), Error);
  EXPECT_EQ(registered, first);
  EXPECT_EQ(heap_in_use(), before);

  limit = SIZE_MAX;
  leases.emplace_back(pools, tap);
  EXPECT_EQ(registered, pools.memory());
  leases.clear();
  collect();
  EXPECT_EQ(registered, first);
}

TEST_F(PoolsTest, AnySequenceOfPortsEndsAsItBegan) {
  const size_t before = heap_in_use();
  std::mt19937 random(1);
  std::array<std::optional<Pools::Lease>, 8> ports;
  for (int reload = 0; reload < 100; ++reload) {
    BufferNeed need = random() % 2 == 0 ? tap : nic;
    if (!need.is_copied) need.bytes += random() % 4 * 1024;  // as its MTU changes
    pools.expect({&need, 1});
    const Pools::Lease& lease = ports[random() % ports.size()].emplace(pools, need);
    ASSERT_GE(rte_pktmbuf_data_room_size(lease.pool_of(0)), need.bytes + RTE_PKTMBUF_HEADROOM);
    workers.run_on_all([&](Worker&) { rte_pktmbuf_free(rte_pktmbuf_alloc(lease.pool_of(0))); });
    collect();
    ASSERT_LE(pools.all().size(), 2 + 2 * ports.size());
  }
  for (auto& port : ports) port.reset();
  collect();
  EXPECT_EQ(buffers(), at_start);
  for (int i = 0; i < 3000 && heap_in_use() > before; ++i) std::this_thread::sleep_for(10ms);
  EXPECT_LE(heap_in_use(), before);
}

}  // namespace
}  // namespace ipoib
