#pragma once

#include <functional>
#include <optional>
#include <string>

#include "device/infiniband/hca.hpp"

namespace ipoib::hca::verbs {

// Takes a firmware command. It gives nothing if the port has no such counter, and nothing once the
// device has been removed, even if another has its name by then.
using ReadCounter = std::function<std::optional<uint64_t>()>;

// One of a port's hw_counters.
ReadCounter open_hw_counter(const Identity& port, const std::string& name,
                            const std::string& sysfs);

}  // namespace ipoib::hca::verbs
