#include "datapath/flows/lease_lookup.hpp"

#include <utility>

#include "datapath/flows/translation.hpp"

namespace ipoib::flows {
namespace {

[[gnu::always_inline]] inline void for_each_chosen(const PacketBurst& burst, PacketMask chosen,
                                                   const auto& each) noexcept {
  chosen == burst.all() ? for_each_in<true>(chosen, each) : for_each_in<false>(chosen, each);
}

template <typename Version>
[[gnu::always_inline]] inline Lease* prefetched(Lease& lease) noexcept {
  __builtin_prefetch(&lease);
  if constexpr (Version::family == Family::ipv6) {
    __builtin_prefetch(lease.addresses() + Version::address_size);
    __builtin_prefetch(lease.addresses() + 4 * Version::address_size - 1);
  }
  return &lease;
}

template <typename Version>
[[gnu::always_inline]] inline bool has_addresses(const Lease& lease,
                                                 const uint8_t* header) noexcept {
  uint64_t differences = 0;
  for (size_t at = 0; at < 2 * Version::address_size; at += sizeof(uint64_t)) {
    differences |= load<uint64_t>(lease.addresses() + at) ^
                   load<uint64_t>(header + Version::source_offset + at);
  }
  return differences == 0;
}

}  // namespace

// Each load has a loop of its own, so that the cache misses of the whole burst overlap.
template <typename Version>
[[gnu::noinline]] void LeaseLookup::fetch(const LeaseTable& table, const PacketBurst& burst,
                                          PacketMask chosen) noexcept {
  const auto reader = table.reader<Version>();
  for_each_chosen(burst, chosen, [&](size_t i) __attribute__((always_inline)) {
    const uint8_t* const header = burst.headers[i];
    const uint32_t* const bucket = &reader.bucket(reader.hash(
        header + Version::source_offset, load<uint32_t>(header + Version::header_size)));
    __builtin_prefetch(bucket);
    buckets_[i] = bucket;
  });
  for_each_chosen(burst, chosen, [&](size_t i) __attribute__((always_inline)) {
    leases_[i] = prefetched<Version>(reader[*buckets_[i]]);
  });
}

template <typename Version>
PacketMask LeaseLookup::find(const LeaseTable& table, const Neighbour* neighbours, Tick now,
                             uint16_t epoch, PacketBurst& burst, PacketMask chosen) noexcept {
  fetch<Version>(table, burst, chosen);
  PacketMask missed = 0;
  PacketMask further = 0;  // down their chains
  const auto try_one = [&](size_t i) __attribute__((always_inline)) {
    const uint8_t* const header = burst.headers[i];
    Lease& lease = *leases_[i];
    const uint64_t word =
        Lease::word_of(load<uint32_t>(header + Version::header_size),
                       header[Version::protocol_offset], burst.ins[i], dscp_of<Version>(header));
    if (!has_addresses<Version>(lease, header) || !Lease::has_same_key(word, lease.word()))
        [[unlikely]] {
      (lease.next == 0 ? missed : further) |= only_packet(i);
      leases_[i] = prefetched<Version>(table[lease.next]);
      return;
    }
    const NextHop hop = lease.hop(neighbours);
    const uint32_t length = burst.lengths[i];
    if (word != lease.word() || lease.epoch != epoch || !is_before(now, lease.due) ||
        length > lease.longest || length > hop.mtu() || !is_routine<Version>(header, length))
        [[unlikely]] {
      lease.is_fast = false;
      missed |= only_packet(i);
      return;
    }
    neighbours[lease.neighbour].mark_used();
    burst.hops[i] = hop;
    burst.outs[i] = lease.out;
  };
  for_each_chosen(burst, chosen, try_one);
  while (further != 0) for_each_in<false>(std::exchange(further, 0), try_one);
  return chosen ^ missed;
}

template <typename Version>
void LeaseLookup::translate_destinations(const PacketBurst& burst,
                                         PacketMask chosen) const noexcept {
  for (const size_t i : Indices{chosen}) {
    translate_destination<Version>(*leases_[i], burst.headers[i]);
  }
}

template <typename Version>
void LeaseLookup::translate_all(const PacketBurst& burst, PacketMask chosen) const noexcept {
  for_each_chosen(burst, chosen, [&](size_t i) __attribute__((always_inline)) {
    translate<Version>(*leases_[i], burst.headers[i]);
  });
}

template PacketMask LeaseLookup::find<Ipv4>(const LeaseTable&, const Neighbour*, Tick, uint16_t,
                                            PacketBurst&, PacketMask) noexcept;
template PacketMask LeaseLookup::find<Ipv6>(const LeaseTable&, const Neighbour*, Tick, uint16_t,
                                            PacketBurst&, PacketMask) noexcept;
template void LeaseLookup::translate_destinations<Ipv4>(const PacketBurst&,
                                                        PacketMask) const noexcept;
template void LeaseLookup::translate_destinations<Ipv6>(const PacketBurst&,
                                                        PacketMask) const noexcept;
template void LeaseLookup::translate_all<Ipv4>(const PacketBurst&, PacketMask) const noexcept;
template void LeaseLookup::translate_all<Ipv6>(const PacketBurst&, PacketMask) const noexcept;

}  // namespace ipoib::flows
