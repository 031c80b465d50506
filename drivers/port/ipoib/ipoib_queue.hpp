#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "hca/hca.hpp"
#include "port/ipoib/memory_keys.hpp"
#include "port/ipoib/plain_datagrams.hpp"
#include "port/ipoib/queue_pair.hpp"
#include "port/ipoib/receive_ring.hpp"
#include "port/ipoib/sightings.hpp"
#include "port/queue.hpp"

namespace ipoib {

// RFC 4755 allows more, but this is what Linux sends and receives.
inline constexpr uint16_t connected_mtu = 65520;

// Where a datagram came from. Unless it came as one of PlainDatagrams, its mbuf has this in place
// of a VLAN tag and a hash.
struct Origin {
  Lid lid{};
  Qpn qpn{};
};
inline Origin origin_of(const rte_mbuf* packet) noexcept {
  return {Lid{packet->vlan_tci}, Qpn{packet->hash.rss}};
}

// The longest IP packet that a pool's buffers can receive. They must be of DPDK's default size at
// least, which gives 2044.
uint16_t datagram_capacity(rte_mempool* pool) noexcept;

// Queue depths for each worker on each HCA port.
struct IpoibDepths {
  uint32_t datagram_receives = 1024;
  uint32_t datagram_sends = 512;  // for each QP; all of them together get twice that
  uint32_t connected_receives = 256;
  uint32_t connected_sends = 128;  // for each QP
  uint32_t connected_send_buffers = 2048;

  unsigned connected_buffers() const {
    return connected_receives * ReceiveRing::max_segments + connected_send_buffers;
  }
};

// One worker's share of an HCA port: two CQs and an SRQ for each transport, which all its
// partitions and connections share.
class IpoibQueue final : public Queue {
 public:
  static constexpr size_t max_queue_pairs = 8192;

  struct Setup {
    QueueContext context;
    rte_mempool* reserve = nullptr;  // if any, lets ARP and ND in while the pool is empty
    const std::atomic<ibv_ah*>* address_handles = nullptr;  // by NextHop::slot()
    std::vector<KeyedRange> memory;
    IpoibDepths depths;
  };

  IpoibQueue(hca::Hca& hca, Setup setup);

  unsigned receive(rte_mbuf** packets) noexcept override;
  unsigned send(InterfaceId interface, Burst packets, const NextHop* hops) noexcept override;

  // receive() in halves. One thread may call the first while another calls the rest and send().
  // What `taker` takes comes first in `packets`.
  unsigned take_received(rte_mbuf** packets, unsigned most, PlainTaker& taker) noexcept;
  void reap_sends() noexcept;
  // How many datagrams send() would take now. Nothing if it would drop them as link_down.
  std::optional<uint32_t> room(InterfaceId interface) const noexcept {
    const QueuePair* pair = datagram_pairs_[interface];
    return pair != nullptr && pair->can_send() ? std::optional(pair->room()) : std::nullopt;
  }
  uint32_t datagrams_in_flight() const noexcept { return datagram_budget_.spent; }

  // For the control core. New QPs are in RESET, and must not outlive this queue.
  std::unique_ptr<QueuePair> create_datagram_qp(InterfaceId interface);
  std::unique_ptr<QueuePair> create_connected_qp(InterfaceId interface);
  std::unique_ptr<ReceiveRing> create_connected_ring(rte_mempool* pool,
                                                     std::vector<KeyedRange> memory);
  bool has_connected_ring() const noexcept { return connected_ring_ != nullptr; }
  // A CQ or an SRQ has failed, and only a new queue helps.
  bool is_broken() const noexcept { return broken_.load(std::memory_order_relaxed); }
  void mark_broken() noexcept { broken_.store(true, std::memory_order_relaxed); }
  // Whether an event's CQ or SRQ is one of its own.
  bool owns(const void* queue) const noexcept;
  Sightings& sightings() noexcept { return sightings_; }

  // The rest runs on the worker, at the control core's request.
  void adopt(std::unique_ptr<ReceiveRing>& ring, rte_mempool* pool) noexcept;
  void exchange_memory(std::vector<KeyedRange>& memory) noexcept { keys_.exchange(memory); }
  // False if there are too many.
  bool add(QueuePair& pair) noexcept;
  void remove(QueuePair& pair) noexcept;
  void reclaim(QueuePair& pair) noexcept { pair.reclaim(*context_.drops); }
  // While paused it touches neither CQ nor SRQ, and packets wait in the SRQ.
  void set_paused(bool paused) noexcept { paused_ = paused; }
  // Whether the last receive() emptied the CQ.
  bool is_drained() const noexcept { return drained_; }

 private:
  static constexpr uint32_t max_send_segments = 20;
  static constexpr uint64_t connected_tag = uint64_t{1} << 32;

  struct Entry {
    uint32_t qpn;
    QueuePair* pair;
  };

  std::unique_ptr<QueuePair> create_qp(InterfaceId interface, ibv_qp_type type);
  QueuePair* find(uint32_t qpn) const noexcept;

  // ipoib_receive.cpp
  unsigned receive_plain(std::span<const ibv_wc> completions, rte_mbuf** packets,
                         PlainTaker& taker) noexcept;
  unsigned receive_any(std::span<const ibv_wc> completions, rte_mbuf** packets) noexcept;
  rte_mbuf* take_datagram(const ibv_wc& completion, const QueuePair& pair) noexcept;
  rte_mbuf* take_message(const ibv_wc& completion, const QueuePair& pair) noexcept;
  uint32_t classify(const uint8_t* header, uint32_t length) noexcept;
  bool is_own_multicast(const uint8_t* grh, const ibv_wc& completion,
                        const QueuePair& pair) const noexcept;
  void report_source(const rte_mbuf* packet, uint16_t lid) noexcept;
  void post(ReceiveRing& ring, unsigned count) noexcept;

  // ipoib_send.cpp
  unsigned send_on(QueuePair* pair, Burst packets, const NextHop* hops) noexcept;
  unsigned describe_plain(const QueuePair& pair, Burst packets, const NextHop* hops) noexcept;
  bool gather(ibv_send_wr& request, rte_mbuf* packet, const QueuePair& pair) noexcept;
  unsigned post_sends(QueuePair& pair, Burst packets) noexcept;

  hca::Hca& hca_;
  QueueContext context_;
  rte_mempool* reserve_;
  rte_mempool* connected_pool_ = nullptr;
  const std::atomic<ibv_ah*>* address_handles_;
  IpoibDepths depths_;
  Guid port_guid_;
  MemoryKeys keys_;
  SendBudget datagram_budget_;
  SendBudget connected_budget_;
  bool paused_ = false;
  bool gathered_ = false;  // some of requests_ point at chained_segments_
  std::atomic<bool> broken_{false};

  hca::Owned<ibv_pd> domain_;
  hca::Owned<ibv_cq> receive_cq_;
  hca::Owned<ibv_cq> send_cq_;
  alignas(64) bool drained_ = true;
  ReceiveRing datagram_ring_;
  std::unique_ptr<ReceiveRing> connected_ring_;

  std::vector<Entry> pairs_;  // sorted by QPN
  std::array<QueuePair*, max_interfaces> datagram_pairs_{};
  std::array<ibv_send_wr, burst_size> requests_{};
  std::array<ibv_sge, burst_size> single_segments_{};
  std::array<std::array<ibv_sge, max_send_segments>, burst_size> chained_segments_{};
  Sightings sightings_;
};

}  // namespace ipoib
