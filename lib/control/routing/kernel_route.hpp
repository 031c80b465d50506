#pragma once

#include <vector>

#include "control/routing/vrf.hpp"
#include "linux/route.hpp"

namespace ipoib {

// The engine's form of a route of the kernel's. `hops` are those of its hops that are by the
// engine's interfaces.
Route from_kernel(const IpPrefix& prefix, const kernel::Route& route,
                  const std::vector<RouteHop>& hops, NextHopGroups& groups);

}  // namespace ipoib
