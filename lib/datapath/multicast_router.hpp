#pragma once

#include <array>
#include <optional>

#include "datapath/features.hpp"
#include "datapath/multicast_routes.hpp"

namespace ipoib {

// Multicast forwarding for an IGMP and MLD proxy (RFC 4605): finds the outgoing interfaces.
class MulticastRouter : Pinned {
 public:
  struct Fanout {
    std::array<InterfaceId, max_interfaces> links;
    size_t count = 0;
    bool for_host = false;
    std::optional<Drop> fault;  // the last reason for leaving one out
  };

  MulticastRouter(const Tables& tables, const InterfaceViews& views, Features& features)
      : tables_(tables), views_(views), features_(features) {}

  Fanout route(rte_mbuf* packet, const MulticastRoutes& routes) noexcept;

 private:
  std::optional<Drop> fault_of(const rte_mbuf* packet,
                               const MulticastRoutes& routes) const noexcept;

  const Tables& tables_;
  const InterfaceViews& views_;
  Features& features_;
};

}  // namespace ipoib
