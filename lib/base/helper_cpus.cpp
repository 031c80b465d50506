#include "base/helper_cpus.hpp"

#include <optional>

namespace ipoib {
namespace {

std::optional<cpu_set_t>& helper_cpus() {
  static std::optional<cpu_set_t> cpus;
  return cpus;
}

}  // namespace

void set_helper_cpus(const cpu_set_t& cpus) { helper_cpus() = cpus; }

void move_to_helper_cpus() {
  if (const auto& cpus = helper_cpus()) sched_setaffinity(0, sizeof *cpus, &*cpus);
}

}  // namespace ipoib
