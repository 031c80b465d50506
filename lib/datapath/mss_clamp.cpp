#include "datapath/mss_clamp.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "datapath/flow_hash.hpp"
#include "protocol/wire/tcp.hpp"

namespace ipoib {
namespace {

// The flow_hash() of the packets that go the other way.
template <typename Version>
uint32_t reply_hash(Bytes packet, uint64_t seed) noexcept {
  // The longest IPv4 header, and the ports.
  std::array<uint8_t, 64> reply{};
  const size_t length = std::min(packet.size(), reply.size());
  std::memcpy(reply.data(), packet.data(), length);
  const auto swap_pair = [&](size_t at, size_t size) {
    uint8_t* const first = reply.data() + at;
    std::swap_ranges(first, first + size, first + size);
  };
  swap_pair(Version::source_offset, Version::address_size);
  swap_pair(Version::payload_offset(reply.data()), sizeof(Be16));
  return flow_hash<Version>(reply.data(), length, seed);
}

}  // namespace

void MssClamp::in_transit(MutableBytes syn, InterfaceId in, InterfaceId out,
                          NextHop hop) const noexcept {
  uint16_t onward = mtu_of(out, hop);
  // The hop has the route's MTU, unless it is yet to grow.
  if (const uint16_t of_route = onward > hop.mtu() ? finder_.mtu_for(in, out, syn) : 0) {
    onward = std::min(onward, of_route);
  }
  clamp_mss(syn, std::min({onward, views_[in].mtu, mtu_back(syn, in, out)}));
}

// The host allows for its interface's MTU by itself.
void MssClamp::for_host(MutableBytes syn, InterfaceId in) const noexcept {
  const uint16_t mtu = mtu_back(syn, in, std::nullopt);
  if (mtu < views_[in].mtu) clamp_mss(syn, mtu);
}

uint16_t MssClamp::mtu_of(InterfaceId interface, NextHop hop) const noexcept {
  const InterfaceView& view = views_[interface];
  const bool will_grow = view.link == LinkType::infiniband && hop.awaits_connection();
  return will_grow ? view.mtu : hop.mtu();
}

uint16_t MssClamp::mtu_of(const Neighbour& neighbour) const noexcept {
  const NextHop hop = neighbour.hop.load(std::memory_order_acquire);
  const uint16_t mtu = hop.is_resolved() ? mtu_of(neighbour.interface, hop) : 0;
  return mtu != 0 ? mtu : UINT16_MAX;
}

// Neighbour 0 is never resolved.
template <typename Version>
const Neighbour& MssClamp::neighbour_back(Bytes syn, FibEntry target) const noexcept {
  const NeighbourTable::Reader neighbours = tables_.neighbours.reader();
  if (target.kind() == FibEntry::Kind::neighbour) return neighbours.records[target.index()];
  if (target.kind() == FibEntry::Kind::on_link) {
    return neighbours.records[neighbours.find(target.index(), source_of(syn))];
  }
  if (target.kind() != FibEntry::Kind::multipath) return neighbours.records[0];
  const uint32_t bucket = reply_hash<Version>(syn, tables_.seed);
  return neighbours.records[tables_.ecmp_groups[target.index()].neighbours[bucket].load()];
}

template <typename Version>
uint16_t MssClamp::mtu_by_route(Bytes syn, InterfaceId in,
                                std::optional<InterfaceId> out) const noexcept {
  const RoutingPlan* const plan = finder_.plan();
  const RouteTable::Reader routes = views_[in].routes->of(Version::family).reader();
  const FibEntry target = plan != nullptr && plan->has_rules[size_t(Version::family)]
                              ? finder_.way_back(in, out, syn)
                              : routes.lookup<Version::address_size>(&syn[Version::source_offset]);
  const uint16_t of_hop = mtu_of(neighbour_back<Version>(syn, target));
  const uint16_t of_route = finder_.mtu_of(target);
  return of_route != 0 ? std::min(of_hop, of_route) : of_hop;
}

// By the FIB, since a SYN that Linux has forwarded does not show where it arrived.
uint16_t MssClamp::mtu_back(Bytes syn, InterfaceId in,
                            std::optional<InterfaceId> out) const noexcept {
  if (views_[in].routes == nullptr) return UINT16_MAX;
  if (syn[0] >> 4 == 4) return mtu_by_route<Ipv4>(syn, in, out);
  if (Ipv6::is_special(syn[Ipv6::source_offset]) && source_of(syn).is_link_local()) {
    return mtu_of(tables_.neighbours[tables_.neighbours.reader().find(in, source_of(syn))]);
  }
  return mtu_by_route<Ipv6>(syn, in, out);
}

}  // namespace ipoib
