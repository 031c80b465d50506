#include <gtest/gtest.h>

#include "support/start_eal.hpp"
#ifdef IPOIB_THREAD_SANITIZER
#include "support/visible_pools.hpp"
#endif

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (!ipoib::start_eal()) return 1;
#ifdef IPOIB_THREAD_SANITIZER
  ipoib::show_pools_to_thread_sanitizer();
#endif
  const int status = RUN_ALL_TESTS();
  rte_eal_cleanup();
  return status;
}
