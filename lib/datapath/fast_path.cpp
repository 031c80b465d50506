// Ordinary packets, a burst at a time. Each stage is a short loop over the burst's arrays, and
// gives up on what is not ordinary, which then takes the slow path in its turn.
#include "datapath/forwarder.hpp"
#include "datapath/ip_versions.hpp"
#include "protocol/wire/nd.hpp"

namespace ipoib {
namespace {

template <typename Version>
void decrement_ttls(const PacketBurst& burst, PacketMask chosen) noexcept {
  const auto decrement = [&](size_t i) { Version::decrement_ordinary_ttl(burst.headers[i]); };
  if (chosen == 0) return;
  chosen == burst.all() ? for_each_in<true>(chosen, decrement)
                        : for_each_in<false>(chosen, decrement);
}

PacketMask fragments_among(const PacketBurst& burst, PacketMask ipv4) noexcept {
  PacketMask fragments = 0;
  for (const size_t i : Indices{ipv4}) {
    if (Ipv4::is_fragment(burst.headers[i])) [[unlikely]]
      fragments |= only_packet(i);
  }
  return fragments;
}

}  // namespace

void Forwarder::route_from_link(PacketBurst& burst) noexcept {
  count_traffic(burst, burst.all(), burst.ins, &received_[link_exit(0)]);
  if (!before_routing_.is_empty()) [[unlikely]] {
    apply_before_routing(burst);
    if (burst.count == 0) return;
  }
  const OrdinaryPackets ordinary = check_headers(burst, vector_bits_);
  PacketMask fast = without_isolated(burst, resolve(burst, ordinary));

  PacketMask refused = 0;
  if (!after_routing_.is_empty()) [[unlikely]] {
    // Fragments must be judged in their order, and some need the slow path anyway.
    fast &= ~fragments_among(burst, fast & ordinary.ipv4);
    refused = after_routing_.apply(burst, fast, outcome_);
    drop_refused(burst, refused);
    fast ^= refused;
  }

  fib_.mark_used(burst, fast);
  decrement_ttls<Ipv4>(burst, fast & ordinary.ipv4);
  decrement_ttls<Ipv6>(burst, fast & ordinary.ipv6);
  clamp_syns(burst, fast & ordinary.syns);
  if (fast == burst.all()) [[likely]]
    return egress_.send(burst);
  for (const size_t i : Indices{burst.all() ^ refused}) {
    (fast & only_packet(i)) != 0 ? egress_.push(link_exit(burst.outs[i]), burst.at(i))
                                 : receive(burst.mbuf(i));
  }
}

void Forwarder::route_from_host(PacketBurst& burst) noexcept {
  count_traffic(burst, burst.all(), burst.ins, &received_[host_exit(0)]);
  const OrdinaryPackets ordinary = check_headers(burst, vector_bits_);
  PacketMask fast = resolve(burst, ordinary);
  for (const size_t i : Indices{fast}) {
    const rte_mbuf* const packet = burst.mbuf(i);
    if (burst.outs[i] != burst.ins[i] || is_leak(packet, burst.outs[i])) {
      fast ^= only_packet(i);
    } else {
      policer_.note_from_host(packet);
    }
  }

  fib_.mark_used(burst, fast);
  clamp_syns(burst, fast & ordinary.syns);
  if (fast == burst.all()) [[likely]]
    return egress_.send(burst);
  for (const size_t i : Indices{burst.all()}) {
    (fast & only_packet(i)) != 0 ? egress_.push(link_exit(burst.outs[i]), burst.at(i))
                                 : receive_from_host(burst.mbuf(i));
  }
}

PacketMask Forwarder::resolve(PacketBurst& burst, const OrdinaryPackets& ordinary) noexcept {
  if (are_alike(burst.ins, burst.all())) {
    burst.tables.fill(views_.table_of(burst.ins[0]));
  } else {
    for (size_t i = 0, end = burst.count; i < end; ++i)
      burst.tables[i] = views_.table_of(burst.ins[i]);
  }
  return fib_.resolve(burst, ordinary);
}

PacketMask Forwarder::without_isolated(const PacketBurst& burst, PacketMask chosen) const noexcept {
  const auto is_isolated = [&](size_t i) { return views_[burst.ins[i]].isolated[burst.outs[i]]; };
  if (are_alike(burst.ins, chosen) && are_alike(burst.outs, chosen))
    return is_isolated(0) ? 0 : chosen;
  for (const size_t i : Indices{chosen}) {
    if (is_isolated(i)) [[unlikely]]
      chosen ^= only_packet(i);
  }
  return chosen;
}

void Forwarder::clamp_syns(const PacketBurst& burst, PacketMask syns) const noexcept {
  for (const size_t i : Indices{syns}) {
    clamp(burst.first_segment(i), burst.ins[i], burst.outs[i], burst.hops[i]);
  }
}

// Takes out of the burst what the features refuse.
void Forwarder::apply_before_routing(PacketBurst& burst) noexcept {
  PacketMask chosen = check_headers(burst, vector_bits_).all();
  for (const size_t i : Indices{burst.all() ^ chosen}) {
    rte_mbuf* const packet = burst.mbuf(i);
    if (!is_valid_ip(packet)) continue;
    burst.set(i, packet);
    if (!is_neighbour_message(burst.first_segment(i))) chosen |= only_packet(i);
  }
  for (const size_t i : Indices{chosen}) {
    if (views_[burst.ins[i]].routes == nullptr) chosen ^= only_packet(i);
  }
  const PacketMask refused = before_routing_.apply(burst, chosen, outcome_);
  if (refused == 0) return;
  drop_refused(burst, refused);
  burst.keep(burst.all() ^ refused);
}

void Forwarder::drop_refused(const PacketBurst& burst, PacketMask refused) noexcept {
  for (const size_t i : Indices{refused}) drops_.drop(burst.mbufs[i], outcome_.reasons[i]);
}

}  // namespace ipoib
