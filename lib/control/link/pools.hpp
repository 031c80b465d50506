#pragma once

#include <array>
#include <functional>
#include <future>
#include <list>
#include <map>
#include <span>
#include <vector>

#include "base/time.hpp"
#include "device/growing_pool.hpp"

namespace ipoib {

class Workers;

// The mbufs that a port needs for each worker.
struct BufferNeed {
  unsigned count = 0;
  uint16_t bytes = standard_buffer_bytes;
  unsigned kept_after_sending = 0;  // by the one queue that sends the control core's frames
  bool is_copied = false;           // the kernel copies packets into them, and no device does
};

// The packet pools, one on each NUMA node for each of these:
// - All the ports of the start. It stays.
// - Devices that come later and find no room, or need larger buffers. It goes with them.
// - Later ports that the kernel copies into, such as host interfaces. It grows and shrinks.
class Pools : Pinned {
 public:
  // On top of what the ports hold.
  struct Allowance {
    unsigned in_flight = 2048;  // for each worker: being sent, handed off, or punted
    unsigned held = 4096;       // waiting for a next hop
    unsigned reserve = 2047;    // for ARP, ND and DHCP replies to a MAC
    unsigned cache = pool_cache_size;
  };

 private:
  // Its counts are for each worker.
  struct Set {
    uint16_t bytes;
    unsigned capacity;
    unsigned leased = 0;
    std::array<unsigned, 2> promised{};  // by BufferNeed::is_copied
    // By socket. One of the two is empty.
    std::map<int, Pool> fixed;
    std::map<int, GrowingPool> growing;

    unsigned wanted() const { return leased + promised[0] + promised[1]; }
    bool has_room(uint16_t size, unsigned count) const {
      return size == bytes && wanted() + count <= capacity;
    }
    rte_mempool* on(int socket) const {
      return fixed.empty() ? growing.at(socket).get() : fixed.at(socket).get();
    }
  };

 public:
  class Lease : Pinned {
   public:
    // Makes room itself unless it was expected. Throws Error.
    Lease(Pools& pools, BufferNeed need) : pools_(pools), set_(pools.take(need)), need_(need) {}
    ~Lease();
    rte_mempool* pool_of(size_t worker) const { return set_.on(pools_.worker_sockets_[worker]); }
    // Whether the engine has no other pool that devices receive into.
    bool is_of_only_pool() const;

   private:
    Pools& pools_;
    Set& set_;
    BufferNeed need_;
  };

  // The memory that some leases lack. Destroying it gives that back, on any thread.
  class Growth {
   public:
    // The slow part of expect(), which may run on any thread. Throws Error.
    void allocate();

   private:
    friend Pools;

    std::vector<BufferNeed> needs_;
    std::vector<PoolShape> shapes_;
    std::vector<Pool> pools_;
  };

  // Is called when memory() has changed: before a new buffer is used, and before an old one is
  // freed. It may throw Error to refuse new memory.
  class Watch : Pinned {
   public:
    Watch(Pools& pools, std::function<void()> on_change)
        : pools_(pools), on_change_(std::move(on_change)) {
      pools_.watches_.push_back(this);
    }
    ~Watch() { std::erase(pools_.watches_, this); }

   private:
    friend Pools;

    Pools& pools_;
    std::function<void()> on_change_;
  };

  Pools(std::vector<int> worker_sockets, const Allowance& allowance);

  // Promises room to several leases at once, so that they share a pool. Throws Error, and has then
  // changed nothing.
  void expect(std::span<const BufferNeed> needs) { adopt(plan(needs)); }
  // The same in two steps, between which Growth::allocate() may run on another thread.
  Growth plan(std::span<const BufferNeed> needs);
  void adopt(Growth growth);
  // What a start with these leases would take beyond the memory that these pools give back. It is
  // only to be allocated, and not adopted.
  Growth plan_restart(std::span<const BufferNeed> needs) const;
  // Withdraws the promises that no lease has taken up.
  void trim();
  // For each step. Gives back what is neither leased nor promised, once its buffers are free.
  // False if it had to put that off, since a worker is late.
  bool collect(Workers& workers, Instant now);

  // For the packets that a worker makes itself. Null until there is a port, and then constant.
  rte_mempool* general(size_t worker) const {
    return sets_.empty() ? nullptr : sets_.front().on(worker_sockets_[worker]);
  }
  rte_mempool* reserve() const { return reserve_.get(); }
  // For a frame that the control core sends. A quiet NIC keeps sent buffers until its ring wraps,
  // so these come from pools that grow with the rings, and from the reserve only after those.
  rte_mempool* for_control_frame() const;
  // Those that buffers are taken from, the reserve first.
  std::vector<rte_mempool*> all() const;
  // Those that own the buffers' memory, for an HCA to register.
  std::vector<rte_mempool*> memory() const;

 private:
  // What one set is to promise.
  struct Share {
    uint16_t bytes;
    std::array<unsigned, 2> counts;
    bool grows;
    Set* set;                       // null for a new one
    std::vector<PoolShape> shapes;  // that it lacks
  };

  Set& take(BufferNeed need);
  std::vector<Share> shares_of(std::span<const BufferNeed> needs);
  Share share_of(uint16_t bytes, std::array<unsigned, 2> counts, bool grows);
  unsigned buffers_on(int socket, unsigned for_each_worker) const;
  unsigned spare_control_buffers() const;
  void resize(Set& set) const;
  void announce(const std::vector<Pool>& arriving);
  std::vector<rte_mempool*> shrinking() const;
  std::vector<Pool> take_unused();

  std::vector<int> worker_sockets_;
  std::map<int, unsigned> workers_by_socket_;
  Allowance allowance_;
  Pool reserve_;
  std::vector<Pool> control_pools_;
  unsigned control_buffers_leased_ = 0;
  unsigned control_buffers_promised_ = 0;
  std::list<Set> sets_;
  std::span<const Pool> arriving_;
  std::vector<Watch*> watches_;
  Instant next_collection_{};
  std::future<void> freeing_;
};

}  // namespace ipoib
