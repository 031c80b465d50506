#include "daemon/eal.hpp"

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>

#include <algorithm>
#include <filesystem>

#include "base/error.hpp"

namespace ipoib {
namespace {

std::string_view remedy_for(int code) {
  switch (code) {
    case EINVAL: return "check the EAL options before `--`, and that each lcore is a CPU here";
    case EACCES:
    case ENOMEM:
      return "too little memory: reserve hugepages (`dpdk-hugepages.py --setup 1G`), or pass "
             "`--no-huge -m 768`";
    default: return "see its messages above";
  }
}

}  // namespace

Eal::Eal(std::vector<std::string> arguments) : arguments_(std::move(arguments)) {
  // Before the user's options, which so win. Without shared files, nothing is left on the host and
  // two daemons need no --file-prefix.
  const bool no_huge = std::ranges::count(arguments_, "--no-huge") != 0;
  arguments_.insert(arguments_.begin() + 1,
                    {"--log-level=*:warning", "--log-level=lib.telemetry:error",
                     no_huge ? "--no-shconf" : "--in-memory"});
  std::vector<char*> pointers;
  pointers.reserve(arguments_.size());
  for (std::string& argument : arguments_) pointers.push_back(argument.data());
  if (rte_eal_init(int(pointers.size()), pointers.data()) < 0) {
    throw Error("DPDK cannot start: {}", remedy_for(rte_errno));
  }
}

Eal::~Eal() {
  const std::filesystem::path runtime_folder = rte_eal_get_runtime_dir();
  rte_eal_cleanup();
  // DPDK leaves its folder behind.
  std::error_code still_in_use;
  std::filesystem::remove(runtime_folder, still_in_use);
}

std::vector<unsigned> Eal::worker_lcores() {
  std::vector<unsigned> lcores;
  unsigned lcore = 0;
  RTE_LCORE_FOREACH_WORKER(lcore) lcores.push_back(lcore);
  return lcores;
}

}  // namespace ipoib
