// Ordinary transit packets, a burst at a time. Each stage is a short loop that starts the loads of
// the next, so that with large tables the cache misses of a whole burst overlap.
#include "datapath/flow_hash.hpp"
#include "datapath/forwarder.hpp"
#include "datapath/ip_versions.hpp"
#include "port/buffers.hpp"

namespace ipoib {
namespace {

using Kind = Target::Kind;

// Whether the packet is as long as its header says, once any Ethernet padding is gone.
template <typename Version>
bool has_claimed_length(rte_mbuf* packet, const uint8_t* header) noexcept {
  const uint32_t length = Version::length(header);
  if (length < Version::header_size) [[unlikely]]
    return false;
  if (length == packet->pkt_len) [[likely]]
    return true;
  if (length > packet->pkt_len || packet->nb_segs > 1) return false;
  packet->pkt_len = packet->data_len = length;
  return true;
}

}  // namespace

void Forwarder::from_link(Burst packets) noexcept {
  while (!packets.empty()) {
    rte_mbuf* first = packets[0];
    const bool is_up = views_[first->port].routes != nullptr;
    size_t taken = 1;
    if (is_up && first->packet_type == kind_ipv4) {
      taken = forward_run<Ipv4>(packets);
    } else if (is_up && first->packet_type == kind_ipv6) {
      taken = forward_run<Ipv6>(packets);
    } else {
      received_[link_exit(first->port)].packets.add();
      received_[link_exit(first->port)].bytes.add(first->pkt_len);
      receive(first);
    }
    packets = packets.subspan(taken);
  }
}

template <typename Version>
size_t Forwarder::forward_run(Burst packets) noexcept {
  const InterfaceId in = packets[0]->port;
  const uint32_t kind = packets[0]->packet_type;
  const InterfaceView& view = views_[in];
  const RouteTable::Reader routes = view.routes->of(Version::family).reader();
  const NeighbourTable::Reader neighbours = tables_.neighbours.reader();

  // Validate. A null header marks a packet for the full path.
  std::array<uint8_t*, burst_size> headers;
  size_t count = 0;
  uint64_t bytes = 0;
  for (rte_mbuf* packet : packets) {
    if (packet->port != in || packet->packet_type != kind) [[unlikely]]
      break;
    uint8_t* header = data_of(packet);
    const bool ordinary =
        has_claimed_length<Version>(packet, header) && Version::is_ordinary(header);
    bytes += packet->pkt_len;
    __builtin_prefetch(&routes.trie.root_entry(header + Version::destination_offset));
    headers[count++] = ordinary ? header : nullptr;
  }
  received_[link_exit(in)].packets.add(count);
  received_[link_exit(in)].bytes.add(bytes);

  // Route, down to a neighbour. Neighbour 0 is never resolved, so it too leads to the full path.
  std::array<const Neighbour*, burst_size> records;
  for (size_t i = 0; i < count; ++i) {
    const uint8_t* header = headers[i];
    uint32_t index = 0;
    if (header != nullptr) [[likely]] {
      const Target target =
          routes.lookup<Version::address_size>(header + Version::destination_offset);
      if (target.kind() == Kind::on_link) {
        index =
            neighbours.find(target.index(), Version::high_half(header), Version::low_half(header));
      } else if (target.kind() == Kind::neighbour) {
        index = target.index();
      } else if (target.kind() == Kind::multipath) {
        const uint32_t bucket = flow_hash(first_segment(packets[i]), tables_.seed);
        index = tables_.path_groups[target.index()].neighbours[bucket].load();
      }
    }
    records[i] = &neighbours.records[index];
    __builtin_prefetch(records[i]);
  }

  // Rewrite and send. A burst that all leaves by one interface goes out without being copied.
  std::array<NextHop, burst_size> hops;
  const InterfaceId out = records[0]->interface;
  size_t direct = 0;
  uint64_t direct_bytes = 0;
  for (const bool allowed = !view.isolated[out]; allowed && direct < count; ++direct) {
    const Neighbour& record = *records[direct];
    const uint32_t length = packets[direct]->pkt_len;
    hops[direct] = record.hop.load(std::memory_order_acquire);
    if (length > hops[direct].mtu() || record.interface != out || headers[direct] == nullptr)
        [[unlikely]] {
      break;
    }
    record.mark_used();
    Version::decrement_ttl(headers[direct]);
    direct_bytes += length;
  }
  if (direct > 0) egress_.send(link_exit(out), packets.first(direct), hops.data(), direct_bytes);

  for (size_t i = direct; i < count; ++i) {
    const Neighbour& record = *records[i];
    const NextHop hop = record.hop.load(std::memory_order_acquire);
    if (headers[i] == nullptr || packets[i]->pkt_len > hop.mtu() ||
        view.isolated[record.interface]) {
      receive(packets[i]);
    } else {
      record.mark_used();
      Version::decrement_ttl(headers[i]);
      egress_.push(link_exit(record.interface), packets[i], hop);
    }
  }
  return count;
}

}  // namespace ipoib
