#pragma once

#include <span>

#include "config/network.hpp"

namespace ipoib::config {

// Refuses what no adapter could give the interface beside the earlier ones. Throws Mistake.
void check_ports(const InfinibandInterface& interface, const Value& entry,
                 std::span<const InfinibandInterface> earlier, const Network& network);

}  // namespace ipoib::config
