#include "datapath/destination.hpp"

#include "datapath/flow_hash.hpp"

namespace ipoib {

FibEntry path_of(const Tables& tables, const rte_mbuf* packet, FibEntry target) noexcept {
  if (target.kind() != FibEntry::Kind::multipath) return target;
  const auto& buckets = tables.ecmp_groups[target.index()].neighbours;
  return {FibEntry::Kind::neighbour, buckets[flow_hash(first_segment(packet), tables.seed)].load()};
}

std::optional<Destination> next_hop(const Tables& tables, const rte_mbuf* packet,
                                    FibEntry target) noexcept {
  using Kind = FibEntry::Kind;
  const Bytes bytes = first_segment(packet);
  if (target.kind() == Kind::on_link) {
    return Destination{InterfaceId(target.index()), destination_of(bytes)};
  }
  const FibEntry path = path_of(tables, packet, target);
  if (path.kind() != Kind::neighbour) return std::nullopt;
  const Neighbour& router = tables.neighbours[path.index()];
  return Destination{router.interface, router.address};
}

}  // namespace ipoib
