#pragma once

#include <list>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "device/buffers.hpp"

namespace ipoib {

// The mbufs that a port needs for each worker.
struct BufferNeed {
  unsigned count = 0;
  uint16_t bytes = standard_buffer_bytes;
  unsigned kept_after_sending = 0;  // by the one queue that sends the control core's frames
};

// The packet pools: one for each buffer size and NUMA node, and more only if a reload outgrows
// them.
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
  struct Set {
    uint16_t bytes;
    unsigned spare;  // for each worker
    std::map<int, Pool> by_socket;
  };

 public:
  class Lease : Pinned {
   public:
    Lease(Pools& pools, BufferNeed need);
    ~Lease();
    rte_mempool* pool_of(size_t worker) const {
      return set_.by_socket.at(pools_.worker_sockets_[worker]).get();
    }
    // Whether the engine has no other pool for data.
    bool is_of_only_pool() const { return pools_.sets_.size() == 1 && set_.by_socket.size() == 1; }

   private:
    Pools& pools_;
    Set& set_;
    BufferNeed need_;
  };

  Pools(std::vector<int> worker_sockets, const Allowance& allowance);

  // Makes room for several leases at once, so that they share a pool. Throws Error.
  void expect(std::span<const BufferNeed> needs);

  // For the packets that a worker makes itself. Null until there is a port.
  rte_mempool* general(size_t worker) const {
    return sets_.empty() ? nullptr : sets_.front().by_socket.at(worker_sockets_[worker]).get();
  }
  rte_mempool* reserve() const { return reserve_.get(); }
  // For a frame that the control core sends. A quiet NIC keeps sent buffers until its ring wraps,
  // so these come from pools that grow with the rings, and from the reserve only after those.
  rte_mempool* for_control_frame() const;
  // In order of creation.
  const std::vector<rte_mempool*>& all() const { return all_; }

 private:
  Set& with_room_for(BufferNeed need);
  void grow_control_pools(unsigned needed);

  std::vector<int> worker_sockets_;
  Allowance allowance_;
  Pool reserve_;
  std::vector<Pool> control_pools_;
  unsigned spare_control_buffers_ = 0;
  std::list<Set> sets_;
  std::vector<rte_mempool*> all_;
};

}  // namespace ipoib
