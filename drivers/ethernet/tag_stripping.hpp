#pragma once

#include "ethernet/kernel_link.hpp"

// A NIC's stripping of VLAN tags. That we have switched it off is recorded as an alternative name
// of the NIC, to outlive a killed process.
namespace ipoib {

// Returns whether it is now off.
bool stop_tag_stripping(kernel::Netlink& netlink, const KernelLink& link);
// Does nothing unless a process of ours switched it off.
void restore_tag_stripping(kernel::Netlink& netlink, const KernelLink& link);

}  // namespace ipoib
