#pragma once

#include <infiniband/mlx5dv.h>

#include <cstdint>

// Where a ConnectX's queues lie in memory. Once a queue's ring has been asked for, it belongs to
// the caller, who must no longer post to it or poll it by verbs.
namespace ipoib::hca {

// A device in software does not notice stores, and has to be called. Empty for an adapter.
struct DeviceHook {
  void (*function)(void* queue, unsigned count) noexcept = nullptr;
  void* queue = nullptr;

  void operator()(unsigned count = 0) const noexcept {
    if (function != nullptr) [[unlikely]]
      function(queue, count);
  }
};

struct CqRing {
  uint8_t* entries = nullptr;
  __be32* record = nullptr;      // the doorbell record: the consumer index, then the request to arm
  uint32_t count = 0;            // a power of two
  uint32_t entry_size = 0;       // 64, or 128 with the CQE in the second half
  DeviceHook before_poll;        // with the most that are wanted
  uint64_t* doorbell = nullptr;  // for arming
  uint32_t number = 0;
  DeviceHook after_arming;
};

// WQEs 0 to `tail` are linked in order.
struct SrqRing {
  uint8_t* entries = nullptr;
  __be32* record = nullptr;
  uint32_t stride = 0;
  uint32_t tail = 0;
};

struct SqRing {
  uint8_t* blocks = nullptr;
  __be32* record = nullptr;
  uint64_t* doorbell = nullptr;
  uint32_t count = 0;  // of 64-byte blocks: a power of two
  DeviceHook after_doorbell;
};

// All throw Error.
class Rings {
 public:
  virtual CqRing ring_of(ibv_cq& cq) = 0;
  virtual SrqRing ring_of(ibv_srq& srq) = 0;
  virtual SqRing ring_of(ibv_qp& qp) = 0;
  // It lives as long as the handle.
  virtual const mlx5_wqe_av& vector_of(ibv_ah& handle) = 0;

 protected:
  ~Rings() = default;
};

}  // namespace ipoib::hca
