#include "datapath/routing_rules.hpp"

#include "datapath/ip_versions.hpp"

namespace ipoib {

PacketMask Ipv4Pattern::among(const PerPacket<uint32_t>& addresses, size_t count) const noexcept {
  constexpr size_t too_few_for_vectors = 8;
  const Ipv4Pattern pattern = *this;  // so that the stores below cannot alias it
  if (count <= too_few_for_vectors) {
    PacketMask found = 0;
    for (size_t i = 0; i < count; ++i) found |= PacketMask{pattern.contains(addresses[i])} << i;
    return found;
  }
  PerPacket<uint8_t> inside;
  for (size_t i = 0; i < burst_capacity; ++i) inside[i] = pattern.contains(addresses[i]) ? 0xff : 0;
  return where(inside, 0xff);
}

PrefixPattern::PrefixPattern(const IpPrefix& prefix) {
  if (prefix.length == 0) return;
  IpAddress ones;
  ones.bytes.fill(0xff);
  const IpAddress mask =
      IpPrefix{ones, uint8_t(128 - prefix.address.bit_count() + prefix.length)}.network().address;
  const IpAddress value = prefix.network().address;
  value_ = load<std::array<uint64_t, 2>>(&value);
  mask_ = load<std::array<uint64_t, 2>>(&mask);
  ipv4_ = {value.to_v4(), mask.to_v4()};
}

// As fib_rules_lookup(), which suppresses no route that discards.
std::optional<FibEntry> RoutingRule::decide(const IpAddress& destination) const noexcept {
  if (table == nullptr) return verdict;
  const RouteTable& routes = table->of(destination.family());
  const FibEntry target = routes.lookup(destination);
  if (target.is_miss()) return std::nullopt;
  if (suppressed_length && target.leads_somewhere() &&
      routes.has_none_longer(destination, *suppressed_length)) {
    return std::nullopt;
  }
  return verdict.value_or(target);
}

PacketMask packets_between(const PrefixPattern& from, const PrefixPattern& to,
                           const PacketBurst& burst, PacketMask chosen, Family family) noexcept {
  if (family == Family::ipv4) {
    if (!from.is_any()) chosen &= from.ipv4().among(burst.ipv4_sources, burst.count);
    if (!to.is_any()) chosen &= to.ipv4().among(burst.ipv4_destinations, burst.count);
    return chosen;
  }
  const auto keep = [&](const PrefixPattern& prefix, size_t offset) {
    if (prefix.is_any()) return;
    PacketMask inside = 0;
    for (const size_t i : Indices{chosen}) {
      inside |= PacketMask{prefix.contains(burst.headers[i] + offset)} << i;
    }
    chosen = inside;
  };
  keep(from, Ipv6::source_offset);
  keep(to, Ipv6::destination_offset);
  return chosen;
}

}  // namespace ipoib
