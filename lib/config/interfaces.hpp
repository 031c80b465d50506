#pragma once

#include "config/keys.hpp"
#include "config/network.hpp"

namespace ipoib::config {

TableReference infiniband_reference();
TableReference ethernet_reference();

// Reads both kinds of interface into `config`.
Network read_interfaces(const Value& root, Config& config);

}  // namespace ipoib::config
