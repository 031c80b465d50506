#pragma once

#include "datapath/feature.hpp"
#include "datapath/interface_views.hpp"

namespace ipoib {

// Whether a route leaves by that interface, or by the one that shares its subnets. Any next hop of
// a multipath route will do.
inline bool leads_to(const Tables& tables, const InterfaceViews& views, FibEntry target,
                     InterfaceId in) noexcept {
  const auto is_here = [&](uint32_t interface) {
    return interface == in || views[in].services.partner == InterfaceId(interface);
  };
  switch (target.kind()) {
    case FibEntry::Kind::on_link: return is_here(target.index());
    case FibEntry::Kind::neighbour: return is_here(tables.neighbours[target.index()].interface);
    case FibEntry::Kind::multipath:
      return std::ranges::any_of(
          tables.ecmp_groups[target.index()].neighbours,
          [&](const auto& index) { return is_here(tables.neighbours[index.load()].interface); });
    default: return false;
  }
}

// The strict check of RFC 3704 section 2.2.
class ReversePathCheck final : public Feature {
 public:
  ReversePathCheck(const Tables& tables, const InterfaceViews& views)
      : tables_(tables), views_(views) {}

  PacketMask apply(PacketBurst& burst, PacketMask chosen, Outcome& outcome) noexcept override;

  std::bitset<max_interfaces> strict;

 private:
  const Tables& tables_;
  const InterfaceViews& views_;
};

}  // namespace ipoib
