#include "datapath/features.hpp"

#include "datapath/validation.hpp"
#include "protocol/wire/nd.hpp"

namespace ipoib {

void Features::apply_before_routing(PacketBurst& burst, unsigned vector_bits) noexcept {
  PacketMask chosen = check_headers(burst, vector_bits).all();
  for (const size_t i : Indices{burst.all() ^ chosen}) {
    rte_mbuf* const packet = burst.mbuf(i);
    if (is_arp(packet) || validate_ip(packet)) continue;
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

void Features::drop_refused(const PacketBurst& burst, PacketMask refused) noexcept {
  for (const size_t i : Indices{refused}) {
    drops_.drop(burst.mbufs[i], outcome_.reasons[i], burst.ins[i]);
  }
}

PacketMask Features::apply_after_routing(PacketBurst& burst, PacketMask chosen) noexcept {
  const PacketMask refused = after_routing_.apply(burst, chosen, outcome_);
  drop_refused(burst, refused);
  return refused;
}

PacketBurst& Features::alone(rte_mbuf* packet, Exit exit) noexcept {
  alone_.count = 0;
  alone_.for_host = exit >= max_interfaces;
  alone_.add(PacketBurst::Entry::of(packet, InterfaceId(exit), {}));
  return alone_;
}

bool Features::pass_before_routing(rte_mbuf* packet) noexcept {
  apply_before_routing(alone(packet, 0), 0);
  return alone_.count != 0;
}

std::optional<Drop> Features::refusal(rte_mbuf* packet, Exit exit) noexcept {
  if (after_routing_.is_empty() ||
      after_routing_.apply(alone(packet, exit), only_packet(0), outcome_) == 0) {
    return std::nullopt;
  }
  return outcome_.reasons[0];
}

bool Features::would_admit(rte_mbuf* packet, Exit exit) noexcept {
  outcome_.is_trial = true;
  const bool admits = !refusal(packet, exit);
  outcome_.is_trial = false;
  return admits;
}

}  // namespace ipoib
