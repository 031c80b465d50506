#pragma once

#include <map>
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

  // Whether a second process can start with the same options: not if they name a device, or take
  // more hugepages than are free.
  bool can_start_twice() const;
  static size_t heap_bytes_in_use();
  // Takes the page faults of the first so many bytes to be allocated now, and not then. Hugepages
  // have few, and go back to the kernel when they are freed.
  static void prefault(size_t bytes);

 private:
  std::vector<std::string> arguments_;
  bool names_devices_ = false;
  std::map<std::string, uint64_t> first_hugepages_;  // by their pool's folder in /sys
};

}  // namespace ipoib
