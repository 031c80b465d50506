#pragma once

#include <vector>

#include "device/buffers.hpp"

namespace ipoib {

// A packet pool that grows and shrinks while workers use it. It has no memory of its own, and hands
// out the buffers of ordinary pools, its slabs.
//
// No device may receive into it. mlx5 and our own rings write a pool's one lkey into their receive
// descriptors once, and that key would not cover a later slab.
class GrowingPool : Pinned {
 public:
  // Empty. Its slabs may have `most_buffers` in all. Throws Error.
  GrowingPool(unsigned most_buffers, uint16_t bytes, int socket, unsigned cache);

  rte_mempool* get() const { return pool_.get(); }
  std::vector<rte_mempool*> slabs() const;
  // Of all its slabs, whether in service or not.
  unsigned buffers() const;

  // The slab must have no cache.
  void add(Pool slab);
  // Keeps the oldest slabs in service, enough for `count` buffers, and withdraws the rest.
  void keep(unsigned count);
  bool is_shrinking() const { return in_service_ < slabs_.size(); }
  // Sorts out some free buffers of the withdrawn slabs, and returns the slabs that are whole again.
  // It does not see into the lcores' caches.
  std::vector<Pool> collect();
  // For the caller to free, once there is no slab.
  Pool release() { return std::move(pool_); }

 private:
  void lend(rte_mempool* slab);

  std::vector<Pool> slabs_;
  size_t in_service_ = 0;
  Pool pool_;
};

}  // namespace ipoib
