#pragma once

#include <optional>

#include "datapath/destination.hpp"
#include "datapath/interface_views.hpp"

// The next hop that Linux chose for a packet from a host interface. A TAP passes on only a
// destination MAC, so the control core gives each router a neighbour entry there.
namespace ipoib {

struct HostNextHop {
  Destination to;
  // On Ethernet, a MAC that is no known neighbour's, as from a raw socket. The packet goes there,
  // and `to` is only its own destination.
  std::optional<MacAddress> mac{};
};

// The packet's interface must not be down. Where the MAC tells nothing, the FIB decides.
HostNextHop host_next_hop(const Tables& tables, const InterfaceViews& views,
                          const rte_mbuf* packet) noexcept;

// For the fast path. Unresolved unless the packet can leave by its own interface now, and whole.
// Marks the neighbour as in use.
NextHop take_host_hop(const Tables& tables, const InterfaceViews& views,
                      const rte_mbuf* packet) noexcept;

}  // namespace ipoib
