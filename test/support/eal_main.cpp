#include <gtest/gtest.h>
#include <rte_eal.h>

#include <string>
#include <vector>

// Starts DPDK without hugepages or devices, free to run on any CPU.
int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  std::vector<std::string> words{argv[0],       "--no-huge",      "--no-pci",      "-m768",
                                 "--no-shconf", "--no-telemetry", "--log-level=4", "-l0"};
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());
  if (rte_eal_init(int(arguments.size()), arguments.data()) < 0) return 1;
  sched_setaffinity(0, sizeof cpus, &cpus);
  const int status = RUN_ALL_TESTS();
  rte_eal_cleanup();
  return status;
}
