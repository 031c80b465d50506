#pragma once

#include <fmt/core.h>
#include <rte_eal.h>
#include <sched.h>

#include <string>
#include <vector>

namespace ipoib {

// Starts DPDK without hugepages or devices. Its three lcores are free to run on any CPU.
inline bool start_eal() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::string cpus;
  for (int cpu = 0; cpu < RTE_MAX_LCORE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus += fmt::format("{}{}", cpus.empty() ? "" : ",", cpu);
  }
  static std::vector<std::string> words{
      "test",        "--no-huge",      "--no-pci",      "-m768",
      "--no-shconf", "--no-telemetry", "--log-level=4", "--lcores=(0-2)@(" + cpus + ")"};
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());
  return rte_eal_init(int(arguments.size()), arguments.data()) >= 0;
}

}  // namespace ipoib
