#pragma once

#include <optional>

#include "datapath/destination.hpp"
#include "datapath/egress.hpp"
#include "datapath/features.hpp"
#include "datapath/flows/lease_lookup.hpp"
#include "datapath/flows/lease_store.hpp"

namespace ipoib::flows {

// Carries out what one worker's Leases decide: it forwards leased packets, sends copies up, and
// takes Linux's answers to the worker that asked.
class LeaseStage : Pinned {
 public:
  LeaseStage(const Tables& tables, const InterfaceViews& views, Features& features, Egress& egress,
             Drops& drops)
      : tables_(tables), views_(views), features_(features), egress_(egress), drops_(drops) {}

  // Null while no ruleset bears on forwarding, and in a dry run. Valid until the turn ends.
  LeaseStore* store() const noexcept {
    LeaseStore* const found = tables_.leases.load(std::memory_order_acquire);
    return found != nullptr && egress_.worker() < tables_.workers ? found : nullptr;
  }
  Leases& own(const LeaseStore& store) const noexcept { return store.leases_of(egress_.worker()); }

  struct Taken {
    PacketMask leaving = 0;  // translated, and with `outs` and `hops`
    PacketMask dropped = 0;
  };
  Taken take(const LeaseStore& store, PacketBurst& burst, const OrdinaryPackets& ordinary) noexcept;
  // For a valid unicast packet from a link. Returns whether it has sent, held or dropped it.
  bool take(rte_mbuf* packet, rte_mempool* pool) noexcept;

  // For a packet that has come back. `to` is nothing if no neighbour entry leads there. Returns
  // whether it was a copy, which is then freed.
  bool take_answer(rte_mbuf* packet, const Cookie& cookie, std::optional<Destination> to) noexcept;

  // At the end of a turn, after a flush. Returns whether there is more to do at once. The caller
  // must then receive the packets that own() has released.
  bool advance(LeaseStore& store) noexcept;

  // After the interface has gone down, or the file's rules have changed.
  void end_leases_from(const std::bitset<max_interfaces>& interfaces) const noexcept {
    if (const LeaseStore* const found = store()) own(*found).end_leases_from(interfaces);
  }

 private:
  PacketMask drop_isolated(const PacketBurst& burst, PacketMask chosen) noexcept;
  template <typename Version>
  void forward(rte_mbuf* packet, const Lease& lease, NextHop hop) noexcept;
  void send_copy(const rte_mbuf* packet, uint16_t ticket, rte_mempool* pool) noexcept;
  void post_answers(LeaseStore& store) noexcept;

  const Tables& tables_;
  const InterfaceViews& views_;
  Features& features_;
  Egress& egress_;
  Drops& drops_;
  LeaseLookup lookup_;
  // They wait for a flush, or the packets that a fence's answer releases could overtake it.
  size_t answer_count_ = 0;
  PerPacket<Answer> answers_;
};

}  // namespace ipoib::flows
