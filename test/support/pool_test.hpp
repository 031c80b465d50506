#pragma once

#include <gtest/gtest.h>

#include "device/buffers.hpp"
#include "device/queue.hpp"

namespace ipoib {

// Fails any test that does not give back every mbuf.
class PoolTest : public testing::Test {
 protected:
  explicit PoolTest(unsigned count = 4095, uint16_t bytes = standard_buffer_bytes)
      : pool_(create_pool(count, bytes, SOCKET_ID_ANY, 0)) {}
  ~PoolTest() override { EXPECT_EQ(rte_mempool_in_use_count(pool()), 0U) << "leaked mbufs"; }

  rte_mempool* pool() const { return pool_.get(); }
  QueueContext context() { return {pool(), &drops}; }

  Drops drops;

 private:
  Pool pool_;
};

}  // namespace ipoib
