#pragma once

#include "config/keys.hpp"
#include "config/network.hpp"

namespace ipoib::config {

TableReference route_reference();

std::vector<Route> read_routes(const Value& root, const Network& network);

}  // namespace ipoib::config
