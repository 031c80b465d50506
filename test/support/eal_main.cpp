#include <gtest/gtest.h>

#include "support/start_eal.hpp"
#ifdef IPOIB_THREAD_SANITIZER
#include "support/visible_pools.hpp"
#endif

// VirtioDevice's destructor says why.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): LSan's name
extern "C" const char* __lsan_default_suppressions() { return "leak:rte_intr_vec_list_alloc"; }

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
