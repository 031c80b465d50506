#pragma once

#include <string>
#include <vector>

#include "base/handle.hpp"

namespace ipoib {

// DPDK's environment, once for each process. It probes only the devices that -a and --vdev name:
// any other is probed when a port is opened on it.
class Eal : Pinned {
 public:
  // The arguments start with the program's name. Throws Error, with cause and remedy.
  explicit Eal(std::vector<std::string> arguments);
  ~Eal();

  // Every lcore but the main one.
  static std::vector<unsigned> worker_lcores();

 private:
  std::vector<std::string> arguments_;
};

}  // namespace ipoib
