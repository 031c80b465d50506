#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "port/ipoib/decapsulator.hpp"
#include "port/ipoib/sender.hpp"

namespace ipoib {

// RFC 4755 allows more, but this is what Linux sends and receives.
inline constexpr uint16_t connected_mtu = 65520;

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
    return (connected_receives + 1) * ReceiveRing::max_segments + connected_send_buffers;
  }
};

// How a port's queues are driven.
struct QueueStyle {
  Backend backend = Backend::verbs;
  uint16_t inline_size = 0;  // of the longest IP packet that is copied into its WQE

  bool operator==(const QueueStyle&) const = default;
};

// One worker's share of an HCA port: an SRQ and two CQs for each transport, which all its
// partitions and connections share.
class IpoibQueue final : public Queue {
 public:
  static constexpr size_t max_queue_pairs = PairTable::capacity;

  struct Setup {
    QueueContext context;
    rte_mempool* reserve = nullptr;  // if any, lets ARP and ND in while the pool is empty
    AddressTable addresses;
    std::vector<KeyedRange> memory;
    IpoibDepths depths;
    QueueStyle style;
  };

  struct Transport {
    std::unique_ptr<ReceiveRing> ring;
    std::unique_ptr<Sender> sender;
  };

  IpoibQueue(hca::Hca& hca, Setup setup);

  void receive(PacketBurst& burst) noexcept override;
  PacketMask send(PacketBurst& burst) noexcept override;

  // receive() in halves. One thread may call the first while another calls the rest and send().
  void take_received(PacketBurst& burst, unsigned most) noexcept;
  void reap_sends() noexcept;
  // Of the datagrams that take_received() last gave, once they have been asked for.
  void keep_sources() noexcept { arrivals_.wants_all_sources = true; }
  const PerPacket<SourceAddress>& sources() const noexcept { return arrivals_.sources; }
  // How many datagrams send() would take now. Nothing if it would drop them as link_down.
  std::optional<uint32_t> room(InterfaceId interface) const noexcept {
    const QueuePair* pair = pairs_.datagram_pair(interface);
    return pair != nullptr && pair->can_send() ? std::optional(pair->room()) : std::nullopt;
  }
  uint32_t datagrams_in_flight() const noexcept { return datagrams_.sender->in_flight(); }

  // For the control core. A new QP is in RESET, and must not outlive this queue.
  std::unique_ptr<QueuePair> create_qp(InterfaceId interface, ibv_qp_type type);
  Transport create_connected_transport(rte_mempool* pool, std::vector<KeyedRange> memory);
  bool takes_connections() const noexcept { return connections_.ring != nullptr; }
  // A CQ or an SRQ has failed, and only a new queue helps.
  bool is_broken() const noexcept { return broken_.load(std::memory_order_relaxed); }
  void mark_broken() noexcept { broken_.store(true, std::memory_order_relaxed); }
  // Whether an event's CQ or SRQ is one of its own.
  bool owns(const void* queue) const noexcept;
  Sightings& sightings() noexcept { return decapsulator_.sightings(); }

  // The rest runs on the worker, at the control core's request.
  void adopt(Transport& connections) noexcept { std::swap(connections_, connections); }
  void exchange_memory(std::vector<KeyedRange>& memory) noexcept { keys_.exchange(memory); }
  // False if there are too many.
  bool add(QueuePair& pair) noexcept { return pairs_.add(pair); }
  void remove(QueuePair& pair) noexcept { pairs_.remove(pair); }
  void reclaim(QueuePair& pair) noexcept {
    (pair.is_datagram() ? datagrams_ : connections_).sender->reclaim(pair);
  }
  // While paused it touches neither CQ nor SRQ, and packets wait in the SRQ.
  void set_paused(bool paused) noexcept { paused_ = paused; }
  // Whether the last receive() emptied the CQs.
  bool is_drained() const noexcept { return drained_; }

 private:
  std::unique_ptr<Sender> create_sender(ibv_qp_type type, uint32_t depth, uint32_t budget);
  PacketMask take_from(const Transport& transport, PacketBurst& burst, unsigned most) noexcept;

  hca::Hca& hca_;
  QueueContext context_;
  AddressTable addresses_;
  IpoibDepths depths_;
  QueueStyle style_;
  MemoryKeys keys_;
  PairTable pairs_;
  bool paused_ = false;
  std::atomic<bool> broken_{false};
  hca::Owned<ibv_pd> domain_;
  alignas(64) bool drained_ = true;
  bool connections_first_ = false;
  Arrivals arrivals_;
  Decapsulator decapsulator_;
  Transport datagrams_;
  Transport connections_;
};

}  // namespace ipoib
