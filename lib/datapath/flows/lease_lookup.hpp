#pragma once

#include "datapath/flows/lease_table.hpp"

namespace ipoib::flows {

// The fast path's use of leases, a burst at a time. It is only a short cut: what it passes over,
// Leases::judge() takes. It then passes over the rest of that flow too, so that none overtakes.
class LeaseLookup {
 public:
  // The chosen packets are ordinary. Returns those that may go by a lease, and sets their `outs`
  // and `hops`.
  template <typename Version>
  PacketMask find(const LeaseTable& table, const Neighbour* neighbours, Tick now, uint16_t epoch,
                  PacketBurst& burst, PacketMask chosen) noexcept;

  // These two are for packets that were found.
  template <typename Version>
  void translate_destinations(const PacketBurst& burst, PacketMask chosen) const noexcept;
  template <typename Version>
  void translate_all(const PacketBurst& burst, PacketMask chosen) const noexcept;

 private:
  template <typename Version>
  void fetch(const LeaseTable& table, const PacketBurst& burst, PacketMask chosen) noexcept;

  PerPacket<const uint32_t*> buckets_{};
  PerPacket<Lease*> leases_{};
};

}  // namespace ipoib::flows
