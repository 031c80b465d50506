#include "infiniband/verbs/provider.hpp"

#include <cstdlib>
#include <utility>

#include "device/infiniband/inventory.hpp"
#include "infiniband/verbs/overruns.hpp"
#include "infiniband/verbs/verbs_hca.hpp"

namespace ipoib::hca {

VerbsProvider::VerbsProvider(std::string sysfs) : sysfs_(std::move(sysfs)) {
  // Without it, libibverbs keeps the memory of every object of a device that has vanished.
  ::setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
}

Identity VerbsProvider::find(const Selector& selector) { return select_port(selector, sysfs_); }

std::unique_ptr<Hca> VerbsProvider::open(const Identity& port) {
  return verbs::open_port(port, sysfs_);
}

std::unique_ptr<OverrunCounter> VerbsProvider::count_overruns(const Identity& port) {
  return verbs::count_overruns(verbs::open_hw_counter(port, "out_of_buffer", sysfs_));
}

}  // namespace ipoib::hca
