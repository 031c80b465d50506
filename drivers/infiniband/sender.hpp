#pragma once

#include <memory>

#include "infiniband/pair_table.hpp"
#include "infiniband/receive_ring.hpp"

namespace ipoib {

// The send queues of one worker's QPs of one transport, with the CQ and the budget that they share.
class Sender : Pinned {
 public:
  struct Setup {
    ibv_qp_type type;
    uint32_t depth;        // of each QP
    uint32_t budget;       // of all together
    uint32_t inline_size;  // of the longest IP packet that is copied into its WQE
    AddressTable addresses;
    const PairTable& pairs;
    MemoryKeys& keys;
    rte_mempool* pool;  // a registered one, for copies of packets that are not
    Drops& drops;
  };

  // These two throw Error. A new QP is in RESET.
  static std::unique_ptr<Sender> create(Backend backend, hca::Hca& hca, ibv_pd& domain,
                                        const Setup& setup);
  virtual std::unique_ptr<QueuePair> create_qp(InterfaceId interface, const ReceiveRing& ring) = 0;
  virtual ~Sender() = default;

  const ibv_cq& cq() const noexcept { return *cq_; }
  uint32_t in_flight() const noexcept { return budget_.spent; }

  // Sends or drops the chosen packets, and returns those that it sent.
  virtual PacketMask send(PacketBurst& burst, PacketMask chosen) noexcept = 0;
  // Frees what has been sent. Returns how many completions it took, or -1 if the CQ has failed.
  virtual int reap() noexcept = 0;
  // Once the QP is in RESET or destroyed.
  virtual void reclaim(QueuePair& pair) noexcept = 0;

 protected:
  Sender(hca::Hca& hca, ibv_pd& domain, const Setup& setup);

  hca::Hca& hca_;
  ibv_pd& domain_;
  Setup setup_;
  SendBudget budget_;
  hca::Owned<ibv_cq> cq_;
};

}  // namespace ipoib
