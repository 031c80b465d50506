#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "device/infiniband/addresses.hpp"
#include "device/infiniband/lid_samples.hpp"
#include "device/infiniband/memory_keys.hpp"
#include "device/infiniband/queue_pair.hpp"

namespace ipoib {

// RFC 4755 allows more, but this is what Linux sends and receives.
inline constexpr uint16_t connected_mtu = 65520;

// The most buffers that one message on a connection is received into.
inline constexpr uint32_t max_receive_segments = 16;

// Queue depths for each worker on each HCA port.
struct IpoibDepths {
  uint32_t datagram_receives = 0;  // an HcaPort takes 0 to mean as many as its rate calls for
  uint32_t datagram_sends = 512;   // for each QP; all of them together get twice that
  uint32_t connected_receives = 256;
  uint32_t connected_sends = 128;  // for each QP
  uint32_t connected_send_buffers = 2048;

  unsigned connected_buffers() const {
    return (connected_receives + 1) * max_receive_segments + connected_send_buffers;
  }
};

enum class Backend : uint8_t { verbs, direct };

constexpr std::string_view name_of(Backend backend) {
  return backend == Backend::direct ? "direct" : "verbs";
}

// How a port's queues are driven.
struct QueueStyle {
  Backend backend = Backend::verbs;
  uint16_t inline_size = 0;  // of the longest IP packet that is copied into its WQE

  bool operator==(const QueueStyle&) const = default;
};

// One worker's share of an HCA port, which all its partitions and connections use.
class IpoibQueue : public Queue {
 public:
  static constexpr size_t max_queue_pairs = 8192;

  struct Setup {
    QueueContext context;
    rte_mempool* reserve = nullptr;  // if any, lets ARP and ND in while the pool is empty
    AddressTable addresses;
    std::vector<KeyedRange> memory;
    IpoibDepths depths;
    QueueStyle style;
  };

  // receive() in halves. One thread may call the first while another calls the second and send().
  virtual void take_received(PacketBurst& burst, unsigned most) noexcept = 0;
  virtual void reap_sends() noexcept = 0;
  // Of the datagrams that take_received() last gave, once they have been asked for.
  virtual void keep_sources() noexcept = 0;
  virtual const PerPacket<SourceAddress>& sources() const noexcept = 0;

  // For the control core. A new QP is in RESET, and must not outlive this queue.
  virtual std::unique_ptr<QueuePair> create_qp(InterfaceId interface, ibv_qp_type type) = 0;
  // Makes the SRQ and CQs for connections, which the worker must then adopt.
  virtual void prepare_connections(rte_mempool* pool, std::vector<KeyedRange> memory) = 0;
  virtual bool takes_connections() const noexcept = 0;
  // A CQ or an SRQ has failed, and only a new queue helps.
  virtual bool is_broken() const noexcept = 0;
  virtual void mark_broken() noexcept = 0;
  // Whether an event's CQ or SRQ is one of its own.
  virtual bool owns(const void* queue) const noexcept = 0;
  virtual LidSamples& lid_samples() noexcept = 0;

  // The rest runs on the worker, at the control core's request.
  virtual void adopt_connections() noexcept = 0;
  virtual void exchange_memory(std::vector<KeyedRange>& memory) noexcept = 0;
  // False if it has max_queue_pairs already.
  virtual bool add(QueuePair& pair) noexcept = 0;
  virtual void remove(QueuePair& pair) noexcept = 0;
  // Once the QP is in RESET or destroyed, whether or not it has been removed.
  virtual void reclaim(QueuePair& pair) noexcept = 0;
  // Whether the last receive() emptied the CQs.
  virtual bool is_drained() const noexcept = 0;
};

// What the link layer needs of an InfiniBand driver.
struct InfinibandDriver {
  hca::Provider& adapters;
  // Throws Error.
  std::unique_ptr<IpoibQueue> (*make_queue)(hca::Hca& hca, IpoibQueue::Setup setup);
};

}  // namespace ipoib
