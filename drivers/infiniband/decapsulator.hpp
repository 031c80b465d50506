#pragma once

#include "device/infiniband/lid_samples.hpp"
#include "infiniband/pair_table.hpp"
#include "infiniband/receive_ring.hpp"

namespace ipoib {

// The receive slow path. Strips the GRH and the IPoIB header from ARP, multicast, chained mbufs and
// the first packet from a LID, and drops bad packets.
class Decapsulator : Pinned {
 public:
  // `reserve`, if there is one, lets ARP and ND in while the ring's pool is empty.
  Decapsulator(const PairTable& pairs, Guid port_guid, rte_mempool* reserve, Drops& drops)
      : pairs_(pairs), port_guid_(port_guid), reserve_(reserve), drops_(drops) {}

  // Sets the kind and the interface of `arrivals.others`, and returns those that it has dropped.
  PacketMask take_others(PacketBurst& burst, const Arrivals& arrivals,
                         const ReceiveRing& ring) noexcept;

  LidSamples& lid_samples() noexcept { return lid_samples_; }

 private:
  // These two return whether the packet is kept.
  bool take_any(PacketBurst& burst, size_t i, const Arrivals& arrivals,
                const ReceiveRing& ring) noexcept;
  bool take_datagram(PacketBurst& burst, size_t i, const Arrivals& arrivals,
                     const QueuePair& pair) noexcept;
  bool reject(const QueuePair& pair, Drop reason) noexcept {
    drops_.count_on(pair.interface(), reason);
    return false;
  }
  void report_source(const PacketBurst& burst, size_t i, Lid lid) noexcept;

  const PairTable& pairs_;
  Guid port_guid_;
  rte_mempool* reserve_;
  Drops& drops_;
  LidSamples lid_samples_;
};

}  // namespace ipoib
