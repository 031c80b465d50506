#include "datapath/destination.hpp"

#include "datapath/flow_hash.hpp"

namespace ipoib {

std::optional<Destination> next_hop(const Tables& tables, const rte_mbuf* packet,
                                    FibEntry target) noexcept {
  using Kind = FibEntry::Kind;
  const Bytes bytes = first_segment(packet);
  if (target.kind() == Kind::on_link) {
    return Destination{InterfaceId(target.index()), destination_of(bytes)};
  }
  uint32_t index = target.index();
  if (target.kind() == Kind::multipath) {
    index = tables.ecmp_groups[index].neighbours[flow_hash(bytes, tables.seed)].load();
  } else if (target.kind() != Kind::neighbour) {
    return std::nullopt;
  }
  const Neighbour& router = tables.neighbours[index];
  return Destination{router.interface, router.address};
}

}  // namespace ipoib
