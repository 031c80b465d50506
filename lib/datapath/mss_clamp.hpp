#pragma once

#include <optional>

#include "datapath/route_finder.hpp"

namespace ipoib {

// Lowers a SYN's MSS to fit the paths to both ends. An InfiniBand path may be narrower than its
// interface, and even than 1280, below which IPv6 hosts ignore a too-big error.
class MssClamp {
 public:
  MssClamp(const Tables& tables, const InterfaceViews& views) : tables_(tables), views_(views) {}

  // Both take valid IP, and leave all but a SYN as it is.
  void in_transit(MutableBytes syn, InterfaceId in, InterfaceId out, NextHop hop) const noexcept;
  void for_host(MutableBytes syn, InterfaceId in) const noexcept;

 private:
  uint16_t mtu_of(InterfaceId interface, NextHop hop) const noexcept;
  // UINT16_MAX while it is unresolved.
  uint16_t mtu_of(const Neighbour& neighbour) const noexcept;
  // Of the next hop that replies will take, or UINT16_MAX while that is unknown.
  uint16_t mtu_back(Bytes syn, InterfaceId in, std::optional<InterfaceId> out) const noexcept;
  template <typename Version>
  uint16_t mtu_by_route(Bytes syn, InterfaceId in, std::optional<InterfaceId> out) const noexcept;
  template <typename Version>
  const Neighbour& neighbour_back(Bytes syn, FibEntry target) const noexcept;

  const Tables& tables_;
  const InterfaceViews& views_;
  RouteFinder finder_{tables_, views_};
};

}  // namespace ipoib
