#include "datapath/detour_plan.hpp"

#include <algorithm>

#include "protocol/wire/ip.hpp"

namespace ipoib {

std::string_view name_of(DetourReason reason) {
  constexpr std::array names{"none",      "other_interface", "ip_rule",       "route_encap",
                             "route_tos", "route_source",    "route_unknown", "ip_options",
                             "ipsec",     "ingress_tc",      "egress_tc",     "netfilter"};
  return names.at(size_t(reason));
}

DetourReason DetourPlan::reason_for(Bytes packet, InterfaceId in,
                                    std::optional<InterfaceId> out) const noexcept {
  if (outside_linux[in] || (out && outside_linux[*out])) return DetourReason::none;
  if (ingress_tc[in]) return DetourReason::ingress_tc;
  if (out && egress_tc[*out]) return DetourReason::egress_tc;
  const IpAddress source = source_of(packet);
  const IpAddress destination = destination_of(packet);
  const auto selects = [&](const Selector& selector) {
    return selector.source.contains(source) && selector.destination.contains(destination);
  };
  if (std::ranges::any_of(ipsec, selects)) return DetourReason::ipsec;
  return firewall_of(source.family()).applies ? DetourReason::netfilter : DetourReason::none;
}

}  // namespace ipoib
