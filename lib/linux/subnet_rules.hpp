#pragma once

#include <map>
#include <set>

#include "linux/kernel_ipoib.hpp"
#include "linux/route.hpp"

// Policy routing for shared subnets, where the main table would use whichever interface came first.
// The kernel's interface gets what comes from its own address, and rdma_cm, which can use no other.
// The host interface gets the rest, so that it meets the engine's rules and passes rp_filter.
// Each interface has a table for this. Nothing in the main table changes.
namespace ipoib::kernel {

// The routes of those tables.
std::map<RouteKey, Route> subnet_routes(const std::set<SharedSubnet>& subnets);
bool is_subnet_table(uint32_t table);

}  // namespace ipoib::kernel
