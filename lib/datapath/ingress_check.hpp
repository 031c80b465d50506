#pragma once

#include <optional>

#include "datapath/header_check.hpp"
#include "datapath/route_finder.hpp"

namespace ipoib {

// What Linux asks of a routed packet: that its interface forwards, and that an IPv4 source passes
// fib_validate_source(), which has rp_filter and accept_local.
class IngressCheck {
 public:
  // Neither, for a packet that passes.
  struct Verdict {
    std::optional<Drop> fault;
    std::optional<FibEntry> detour;  // only Linux knows the way back
  };

  IngressCheck(const Tables& tables, const InterfaceViews& views)
      : tables_(tables), views_(views), finder_(tables, views) {}

  // Of packets that have their `outs`, those that do not pass.
  PacketMask failing(const RoutingPlan& plan, const PacketBurst& burst,
                     const OrdinaryPackets& ordinary, PacketMask routed) const noexcept;

  // For a packet that is not for the gateway.
  bool is_switched_off(InterfaceId in, Family family, FibEntry target) const noexcept;
  // `out` is nothing for a packet that leaves by no link.
  Verdict check_source(InterfaceId in, std::optional<InterfaceId> out, Bytes packet) const noexcept;

 private:
  PacketMask with_bad_sources(const RoutingPlan& plan, const PacketBurst& burst, InterfaceId in,
                              PacketMask chosen) const noexcept;
  Verdict judge(const RoutingPlan& plan, InterfaceId in, uint32_t source,
                FibEntry way_back) const noexcept;

  const Tables& tables_;
  const InterfaceViews& views_;
  RouteFinder finder_;
};

}  // namespace ipoib
