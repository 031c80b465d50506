#include <gtest/gtest.h>

#include "support/start_eal.hpp"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  if (!ipoib::start_eal()) return 1;
  const int status = RUN_ALL_TESTS();
  rte_eal_cleanup();
  return status;
}
