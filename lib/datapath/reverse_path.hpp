#pragma once

#include "datapath/feature.hpp"
#include "datapath/interface_views.hpp"

namespace ipoib {

// The strict check of RFC 3704 section 2.2.
class ReversePathCheck final : public Feature {
 public:
  ReversePathCheck(const Tables& tables, const InterfaceViews& views)
      : tables_(tables), views_(views) {}

  PacketMask apply(PacketBurst& burst, PacketMask chosen, Outcome& outcome) noexcept override;

  std::bitset<max_interfaces> strict;

 private:
  bool leads_back(InterfaceId in, FibEntry way_back) const noexcept;

  const Tables& tables_;
  const InterfaceViews& views_;
};

}  // namespace ipoib
