// Ordinary packets, a burst at a time. Each stage is a short loop that starts the loads of the
// next, so that with large tables the cache misses of a whole burst overlap. The stages are kept
// out of line, where each has all the registers to itself.
#include "datapath/flow_hash.hpp"
#include "datapath/forwarder.hpp"
#include "datapath/ip_versions.hpp"
#include "port/buffers.hpp"

namespace ipoib {
namespace {

using Kind = Target::Kind;

// Packets of one interface and kind, and what the stages have found out about each.
struct Run {
  explicit Run(Burst first_of) : packets(first_of) {}

  Burst packets;
  uint64_t bytes = 0;
  std::array<uint8_t*, burst_size> headers;  // null for a packet that needs the full path
  std::array<uint32_t, burst_size> targets;  // their words
  std::array<const Neighbour*, burst_size> records;
  // In a union, so that they are not cleared first.
  union {
    std::array<NextHop, burst_size> hops;
  };
};

// False unless the packet is longer than its header says only by Ethernet's padding.
template <typename Version>
bool trim_padding(rte_mbuf* packet, const uint8_t* header) noexcept {
  const uint32_t length = Version::length(header);
  if (length > packet->pkt_len || length < Version::header_size || packet->nb_segs > 1) {
    return false;
  }
  packet->pkt_len = packet->data_len = length;
  return Version::has_version_and_length(header, length);
}

// Also ends the run at the first packet of another interface or kind.
template <typename Version>
[[gnu::noinline]] void validate_headers(Run& run) noexcept {
  const Burst packets = run.packets;
  const uint16_t in = packets[0]->port;
  const uint32_t kind = packets[0]->packet_type;
  size_t count = 0;
  uint64_t bytes = 0;
  for (; count < packets.size(); ++count) {
    rte_mbuf* packet = packets[count];
    if (packet->port != in || packet->packet_type != kind) [[unlikely]]
      break;
    uint8_t* header = data_of(packet);
    run.headers[count] = header;
    if (!Version::has_version_and_length(header, packet->pkt_len)) [[unlikely]] {
      if (!trim_padding<Version>(packet, header)) run.headers[count] = nullptr;
    }
    bytes += packet->pkt_len;
    if (!Version::is_ordinary(header)) [[unlikely]]
      run.headers[count] = nullptr;
  }
  run.packets = packets.first(count);
  run.bytes = bytes;
}

template <typename Version>
[[gnu::noinline]] void look_up_routes(Run& run, const RouteTable& table) noexcept {
  const RouteTable::Reader routes = table.reader();
  const std::span headers = std::span(run.headers).first(run.packets.size());
  if (routes.trie.is_large()) {
    for (const uint8_t* header : headers) {
      if (header == nullptr) continue;
      __builtin_prefetch(&routes.trie.root_entry(header + Version::destination_offset));
    }
  }
  uint32_t* target = run.targets.data();
  for (const uint8_t* header : headers) {
    *target = Target().word();
    if (header != nullptr) [[likely]]
      *target = routes.lookup<Version::address_size>(header + Version::destination_offset).word();
    ++target;
  }
}

// Starts to load the records of on-link destinations, unless they are likely to be in the cache.
// GCC drops a call to a function that only prefetches.
template <typename Version>
[[gnu::always_inline]] inline void prefetch_on_link(const Run& run,
                                                    NeighbourTable::Reader neighbours) noexcept {
  constexpr uint32_t records_in_cache = 512;
  for (size_t i = 0; i < run.packets.size(); ++i) {
    const Target target = Target::from_word(run.targets[i]);
    if (target.kind() != Kind::on_link) return;
    const uint8_t* header = run.headers[i];
    const uint32_t index =
        neighbours.bucket(target.index(), Version::high_half(header), Version::low_half(header))
            .load(std::memory_order_relaxed);
    // Indices are handed out from 1, so a low one suggests a small table.
    if (i == 0 && index < records_in_cache) return;
    __builtin_prefetch(&neighbours.records[index]);
  }
}

// Neighbour 0 is never resolved, so it leads to the full path.
template <typename Version>
[[gnu::noinline]] void find_neighbours(Run& run, const Tables& tables) noexcept {
  const NeighbourTable::Reader neighbours = tables.neighbours.reader();
  prefetch_on_link<Version>(run, neighbours);
  const size_t count = run.packets.size();
  for (size_t i = 0; i < count; ++i) {
    const Target target = Target::from_word(run.targets[i]);
    const Neighbour* record = neighbours.records;
    if (target.kind() == Kind::neighbour) {
      record += target.index();
      __builtin_prefetch(record);
    } else if (target.kind() == Kind::on_link) [[likely]] {
      const uint8_t* header = run.headers[i];
      record = &neighbours.record_of(target.index(), Version::high_half(header),
                                     Version::low_half(header));
    } else if (target.kind() == Kind::multipath) {
      const uint32_t bucket = flow_hash(first_segment(run.packets[i]), tables.seed);
      record += tables.path_groups[target.index()].neighbours[bucket].load();
    }
    run.records[i] = record;
  }
}

// An unresolved hop has an MTU of 0, which not even an empty packet fits.
bool fits(const rte_mbuf* packet, NextHop hop) noexcept { return packet->pkt_len - 1 < hop.mtu(); }

// Readies the packets up to the first that cannot simply leave by `out`, and returns how many.
template <typename Version>
[[gnu::noinline]] size_t rewrite_for(InterfaceId out, Run& run) noexcept {
  const Burst packets = run.packets;
  size_t i = 0;
  for (; i < packets.size(); ++i) {
    const Neighbour& record = *run.records[i];
    const NextHop hop = record.hop.load(std::memory_order_acquire);
    if (!fits(packets[i], hop) || record.interface != out) [[unlikely]]
      break;
    run.hops[i] = hop;
    record.mark_used();
    Version::decrement_ttl(run.headers[i]);
  }
  return i;
}

}  // namespace

void Forwarder::route_from_link(Burst packets) noexcept {
  while (!packets.empty()) {
    rte_mbuf* first = packets[0];
    const bool is_up = views_[first->port].routes != nullptr;
    size_t taken = 1;
    if (is_up && first->packet_type == kind_ipv4) {
      taken = forward_run<Ipv4>(packets);
    } else if (is_up && first->packet_type == kind_ipv6) {
      taken = forward_run<Ipv6>(packets);
    } else {
      count_received(link_exit(first->port), 1, first->pkt_len);
      receive(first);
    }
    packets = packets.subspan(taken);
  }
}

// Takes out of the run what the rules refuse. What they have not seen is left to the full path,
// even if its next hop is resolved a moment later.
template <typename Version, typename Packets>
[[gnu::noinline]] void Forwarder::screen_run(Packets& run) noexcept {
  const Burst packets = run.packets;
  const InterfaceId in = packets[0]->port;
  const InterfaceView& view = views_[in];
  const RouteTable::Reader routes = view.routes->of(Version::family).reader();
  const bool is_strict = strict_[in];
  std::array<rte_mbuf*, burst_size> judged;
  std::array<Exit, burst_size> exits;
  size_t count = 0;
  for (size_t i = 0; i < packets.size(); ++i) {
    const Neighbour& record = *run.records[i];
    const uint8_t* header = run.headers[i];
    // Fragments must be judged in their order, and some need the full path anyway.
    if (fits(packets[i], record.hop.load(std::memory_order_acquire)) &&
        !view.isolated[record.interface] && !Version::is_fragment(header) &&
        (!is_strict ||
         leads_back(in, routes.lookup<Version::address_size>(header + Version::source_offset))))
        [[likely]] {
      judged[count] = packets[i];
      exits[count++] = link_exit(record.interface);
    } else {
      run.records[i] = &tables_.neighbours[0];
    }
  }
  if (count == 0) return;
  std::array<Drop, burst_size> reasons;
  const uint32_t refused =
      screen_->judge({judged.data(), count}, exits.data(), reasons.data(), nullptr);
  if (refused == 0) return;

  size_t kept = 0;
  for (size_t i = 0, next = 0; i < packets.size(); ++i) {
    const bool was_judged = run.records[i] != &tables_.neighbours[0];
    if (was_judged && (refused >> next++ & 1) != 0) {
      run.bytes -= packets[i]->pkt_len;
      drops_.drop(packets[i], reasons[next - 1]);
      continue;
    }
    packets[kept] = packets[i];
    run.headers[kept] = run.headers[i];
    run.records[kept++] = run.records[i];
  }
  run.packets = packets.first(kept);
}

template <typename Version>
size_t Forwarder::forward_run(Burst packets) noexcept {
  const InterfaceId in = packets[0]->port;
  const InterfaceView& view = views_[in];
  Run run(packets);
  validate_headers<Version>(run);
  count_received(link_exit(in), run.packets.size(), run.bytes);
  look_up_routes<Version>(run, view.routes->of(Version::family));
  find_neighbours<Version>(run, tables_);
  const size_t taken = run.packets.size();
  if (screen_ != nullptr) [[unlikely]]
    screen_run<Version>(run);

  // A burst that all leaves by one interface goes out without being copied.
  const InterfaceId out = run.records[0]->interface;
  const size_t direct = view.isolated[out] ? 0 : rewrite_for<Version>(out, run);
  for (const rte_mbuf* other : run.packets.subspan(direct)) run.bytes -= other->pkt_len;
  if (direct > 0) egress_.send(link_exit(out), packets.first(direct), run.hops.data(), run.bytes);

  for (size_t i = direct; i < run.packets.size(); ++i) {
    const Neighbour& record = *run.records[i];
    const NextHop hop = record.hop.load(std::memory_order_acquire);
    if (!fits(packets[i], hop) || view.isolated[record.interface]) {
      receive(packets[i]);
    } else {
      record.mark_used();
      Version::decrement_ttl(run.headers[i]);
      egress_.push(link_exit(record.interface), packets[i], hop);
    }
  }
  return taken;
}

void Forwarder::route_from_host(Burst packets) noexcept {
  while (!packets.empty()) {
    rte_mbuf* first = packets[0];
    const bool is_up = views_[first->port].routes != nullptr;
    size_t taken = 1;
    if (is_up && first->packet_type == kind_ipv4) {
      taken = send_run<Ipv4>(packets);
    } else if (is_up && first->packet_type == kind_ipv6) {
      taken = send_run<Ipv6>(packets);
    } else {
      count_received(host_exit(first->port), 1, first->pkt_len);
      receive_from_host(first);
    }
    packets = packets.subspan(taken);
  }
}

template <typename Version>
size_t Forwarder::send_run(Burst packets) noexcept {
  const InterfaceId out = packets[0]->port;
  const RouteTable& routes = views_[out].routes->of(Version::family);
  Run run(packets);
  validate_headers<Version>(run);
  count_received(host_exit(out), run.packets.size(), run.bytes);
  look_up_routes<Version>(run, routes);
  find_neighbours<Version>(run, tables_);

  const RouteTable::Reader reader = routes.reader();
  const auto is_from_here = [&](const uint8_t* header) {
    return reader.lookup<Version::address_size>(header + Version::source_offset).kind() ==
           Kind::local;
  };
  for (size_t i = 0; i < run.packets.size(); ++i) {
    const Neighbour& record = *run.records[i];
    const NextHop hop = record.hop.load(std::memory_order_acquire);
    if (!fits(packets[i], hop) || record.interface != out ||
        (!is_from_here(run.headers[i]) && is_leak(packets[i]))) {
      receive_from_host(packets[i]);
    } else {
      record.mark_used();
      policer_.note_from_host(packets[i]);
      packets[i]->packet_type |= kind_from_host | kind_originated;
      egress_.push(link_exit(out), packets[i], hop);
    }
  }
  return run.packets.size();
}

}  // namespace ipoib
