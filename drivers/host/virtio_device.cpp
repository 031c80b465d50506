#include "host/virtio_device.hpp"

#include <algorithm>

#include "ethernet/owners.hpp"
#include "host/paths.hpp"

namespace ipoib {
namespace {

constexpr unsigned most_queue_pairs = 8;             // the driver's limit
constexpr unsigned most_buffers_per_descriptor = 7;  // a longer chain takes a descriptor each
constexpr unsigned used_before_freeing = 4;          // the least that the driver allows

unsigned descriptors_for(const HostSettings& settings) { return settings.small ? 128 : 512; }
unsigned most_super_packets(const HostSettings& settings) { return descriptors_for(settings) / 4; }

}  // namespace

// Without in_order=0, the driver would run other code on a back end that offers that feature.
VirtioDevice::VirtioDevice(std::string_view back_end, const HostSettings& settings)
    : settings_(settings),
      queue_count_(settings.small ? 1 : std::clamp(settings.workers, 1U, most_queue_pairs)),
      descriptors_(descriptors_for(settings)),
      device_(fmt::format("{},{},queues={},queue_size={},in_order=0,mac={}",
                          unique_name("virtio_user_ipoib"), back_end, queue_count_, descriptors_,
                          settings.mac)) {}

// With interrupts on, the driver would close their eventfds twice, and so perhaps a descriptor that
// another thread has just opened. This way it leaks its list of vectors, of 4 bytes a queue.
VirtioDevice::~VirtioDevice() {
  if (!queues_.empty() && rte_eth_dev_stop(device_.id()) == 0) configure(/*has_interrupts=*/false);
}

unsigned VirtioDevice::buffers_needed(const HostSettings& settings) {
  const unsigned descriptors = descriptors_for(settings);
  const unsigned chain = settings.mtu / smallest_host_buffer + 1;
  // One of a super-packet's buffers is from the pool of headers, and another is counted in `chain`.
  const unsigned merged = most_super_packets(settings) * (most_buffers_per_descriptor - 2);
  const unsigned sending =
      std::min(descriptors * chain + merged, descriptors * most_buffers_per_descriptor);
  return descriptors + sending + VirtioQueue::most_buffers_waiting;
}

void VirtioDevice::start(std::span<const QueueContext> workers) {
  const auto owners = queue_owners(workers, settings_.first_worker, queue_count_);
  device_.check(configure(/*has_interrupts=*/true), "switch on the offloads of");
  // Left alone, the driver would keep sent buffers until its ring was nearly full of them.
  rte_eth_txconf sending = device_.info().default_txconf;
  sending.tx_free_thresh = descriptors_ - used_before_freeing;
  const uint16_t port = device_.id();
  for (const QueueContext& owner : owners) {
    const auto index = uint16_t(queues_.size());
    const int node = owner.pool->socket_id;
    device_.check(rte_eth_rx_queue_setup(port, index, descriptors_, node, nullptr, owner.pool),
                  "make a receive queue on");
    device_.check(rte_eth_tx_queue_setup(port, index, descriptors_, node, &sending),
                  "make a send queue on");
    header_pools_.push_back(
        create_pool(most_super_packets(settings_), Run::longest_headers, node, 0));
    queues_.push_back(std::make_unique<VirtioQueue>(interrupts_, index, settings_, framer_, owner,
                                                    header_pools_.back().get()));
  }
  device_.check(rte_eth_dev_start(port), "start");
  for (const auto& queue : queues_) queue->interrupt().attach();
}

// The driver turns these into virtio features, and those into TUNSETOFFLOAD as it enables each
// queue pair. It cannot be told of a large MTU, and need not be.
int VirtioDevice::configure(bool has_interrupts) {
  rte_eth_conf conf{};
  conf.intr_conf.rxq = has_interrupts ? 1 : 0;
  conf.rxmode.offloads = RTE_ETH_RX_OFFLOAD_SCATTER | RTE_ETH_RX_OFFLOAD_TCP_CKSUM |
                         RTE_ETH_RX_OFFLOAD_UDP_CKSUM | RTE_ETH_RX_OFFLOAD_TCP_LRO;
  conf.txmode.offloads =
      RTE_ETH_TX_OFFLOAD_MULTI_SEGS | RTE_ETH_TX_OFFLOAD_TCP_CKSUM | RTE_ETH_TX_OFFLOAD_TCP_TSO;
  return rte_eth_dev_configure(device_.id(), queue_count_, queue_count_, &conf);
}

}  // namespace ipoib
