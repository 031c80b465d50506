#pragma once

#include "device/buffers.hpp"
#include "device/burst.hpp"
#include "protocol/wire/nd.hpp"

// A host interface has MACs, which mean nothing on InfiniBand, and Linux refuses a message with a
// link address of the wrong size. Router discovery does without them: the receiver then solicits,
// and so learns the QPN of its own worker.
namespace ipoib {

// Both take a valid IP packet.
inline void fit_discovery_to_host(rte_mbuf* packet, LinkType link) noexcept {
  if (link != LinkType::infiniband || is_ipv4(packet)) return;
  if (const auto length = strip_link_options(first_segment(packet))) truncate(packet, *length);
}

// On Ethernet too, a redirect may give a MAC that was made up.
inline void fit_discovery_to_link(rte_mbuf* packet, LinkType link) noexcept {
  if (is_ipv4(packet)) return;
  const MutableBytes bytes = first_segment(packet);
  if (link != LinkType::infiniband && discovery_type(bytes) != Discovery::redirect) return;
  if (const auto length = strip_link_options(bytes)) truncate(packet, *length);
}

}  // namespace ipoib
