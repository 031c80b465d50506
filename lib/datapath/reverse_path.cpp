#include "datapath/reverse_path.hpp"

#include "datapath/ip_versions.hpp"

namespace ipoib {
namespace {

template <typename Version>
FibEntry way_back(const RoutingDomain& domain, const uint8_t* header) noexcept {
  return domain.of(Version::family)
      .reader()
      .template lookup<Version::address_size>(header + Version::source_offset);
}

}  // namespace

PacketMask ReversePathCheck::apply(PacketBurst& burst, PacketMask chosen,
                                   Outcome& outcome) noexcept {
  const PacketMask ipv4 = where(burst.kinds, kind_ipv4, kind_protocol_mask);
  PacketMask refused = 0;
  const auto check = [&](PacketMask some, const auto& look_up) {
    for (const size_t i : Indices{some}) {
      const InterfaceId in = burst.ins[i];
      if (!strict[in] ||
          leads_to(tables_, views_, look_up(*views_[in].routes, burst.headers[i]), in)) {
        continue;
      }
      // No route leads to these, and the forwarder has rules of its own for them.
      const IpAddress source = source_of(burst.first_segment(i));
      if (!source.is_unicast() || source.is_link_local()) continue;
      refused |= only_packet(i);
      outcome.reasons[i] = Drop::reverse_path;
    }
  };
  check(chosen & ipv4, way_back<Ipv4>);
  check(chosen & ~ipv4, way_back<Ipv6>);
  return refused;
}

}  // namespace ipoib
