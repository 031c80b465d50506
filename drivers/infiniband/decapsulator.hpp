#pragma once

#include "device/infiniband/lid_samples.hpp"
#include "infiniband/pair_table.hpp"
#include "infiniband/receive_ring.hpp"

namespace ipoib {

// Takes the GRH and the IPoIB header off the packets that a ReceiveRing has not made out: ARP,
// multicast, chains, the first from a LID, and all that is to be dropped.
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
  std::optional<Drop> take_any(PacketBurst& burst, size_t i, const Arrivals& arrivals,
                               const ReceiveRing& ring) noexcept;
  std::optional<Drop> examine_datagram(PacketBurst& burst, size_t i, const Arrivals& arrivals,
                                       const QueuePair& pair) noexcept;
  void report_source(const PacketBurst& burst, size_t i, Lid lid) noexcept;

  const PairTable& pairs_;
  Guid port_guid_;
  rte_mempool* reserve_;
  Drops& drops_;
  LidSamples lid_samples_;
};

}  // namespace ipoib
