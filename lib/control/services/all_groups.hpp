#pragma once

#include "wire/link_address.hpp"

namespace ipoib {

// Opens the multicast filter of the DPDK port with this MAC, until the port closes. A port on a
// kernel interface has no filter.
void hear_all_groups(const MacAddress& mac);

}  // namespace ipoib
