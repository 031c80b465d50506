#pragma once

#include "config/keys.hpp"
#include "config/network.hpp"

namespace ipoib::config {

TableReference route_reference();

// `config` has the interfaces.
std::vector<Route> read_routes(const Value& root, const Network& network, const Config& config);

}  // namespace ipoib::config
