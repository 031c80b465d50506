#pragma once

#include <cstdint>

#include "device/infiniband/rings.hpp"

// A made-up mlx5 uverbs device inside this process, for the unmodified libibverbs and libmlx5. It
// answers set-up commands, and leaves the queues to someone else. For one thread.
namespace ipoib::libmlx5 {

inline constexpr const char* device_name = "mlx5_0";

struct MockKernel {
  // Call it before any verb. The first call makes a sysfs folder, which goes at exit.
  static MockKernel& install();

  // What the next QP or memory region is to be called.
  uint32_t next_number = 0;

  // What libmlx5 said of the queues that it made last.
  hca::CqRing cq;
  hca::SrqRing srq;
  hca::SqRing sq;
  uint32_t user_index = 0;
};

}  // namespace ipoib::libmlx5
