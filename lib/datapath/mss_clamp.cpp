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
  clamp_mss(syn, std::min({mtu_of(out, hop), views_[in].mtu, mtu_back(syn, in)}));
}

// The host allows for its interface's MTU by itself.
void MssClamp::for_host(MutableBytes syn, InterfaceId in) const noexcept {
  const uint16_t mtu = mtu_back(syn, in);
  if (mtu < views_[in].mtu) clamp_mss(syn, mtu);
}

uint16_t MssClamp::mtu_of(InterfaceId interface, NextHop hop) const noexcept {
  const InterfaceView& view = views_[interface];
  const bool will_grow = view.link == LinkType::infiniband && hop.awaits_connection();
  return will_grow ? view.mtu : hop.mtu();
}

// Neighbour 0 is never resolved.
template <typename Version>
const Neighbour& MssClamp::neighbour_back(Bytes syn, const RoutingDomain& domain) const noexcept {
  const NeighbourTable::Reader neighbours = tables_.neighbours.reader();
  const FibEntry target = domain.of(Version::family)
                              .reader()
                              .template lookup<Version::address_size>(&syn[Version::source_offset]);
  if (target.is_neighbour()) return neighbours.records[target.neighbour()];
  if (target.kind() == FibEntry::Kind::on_link) {
    return neighbours.records[neighbours.find(target.index(), source_of(syn))];
  }
  if (target.kind() != FibEntry::Kind::multipath) return neighbours.records[0];
  const uint32_t bucket = reply_hash<Version>(syn, tables_.seed);
  return neighbours.records[tables_.ecmp_groups[target.index()].neighbours[bucket].load()];
}

// By the FIB, since a SYN that Linux has forwarded does not show where it arrived.
uint16_t MssClamp::mtu_back(Bytes syn, InterfaceId in) const noexcept {
  const RoutingDomain* const domain = views_[in].routes;
  if (domain == nullptr) return UINT16_MAX;
  const NeighbourTable& neighbours = tables_.neighbours;
  const Neighbour* back = nullptr;
  if (syn[0] >> 4 == 4) {
    back = &neighbour_back<Ipv4>(syn, *domain);
  } else if (Ipv6::is_special(syn[Ipv6::source_offset]) && source_of(syn).is_link_local()) {
    back = &neighbours[neighbours.reader().find(in, source_of(syn))];
  } else {
    back = &neighbour_back<Ipv6>(syn, *domain);
  }
  const NextHop hop = back->hop.load(std::memory_order_acquire);
  const uint16_t mtu = hop.is_resolved() ? mtu_of(back->interface, hop) : 0;
  return mtu != 0 ? mtu : UINT16_MAX;
}

}  // namespace ipoib
