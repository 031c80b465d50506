#include "port/ipoib/ipoib_queue.hpp"

#include <algorithm>

namespace ipoib {
namespace {

// Enough for acknowledgements and small messages, which the HCA then need not fetch.
constexpr uint32_t inline_bytes = 124;
// A datagram in several buffers is a fragment or comes from a scattering receive.
constexpr uint32_t datagram_segments = 4;

MemoryKeys keys_for(std::vector<KeyedRange> memory) {
  MemoryKeys keys;
  keys.exchange(memory);
  return keys;
}

IpoibDepths within(IpoibDepths depths, const hca::Limits& limits) {
  for (uint32_t* depth : {&depths.datagram_receives, &depths.datagram_sends,
                          &depths.connected_receives, &depths.connected_sends}) {
    *depth = std::min(*depth, limits.queue_depth);
  }
  return depths;
}

// A buffer of DPDK's default size holds the default MTU only if that starts a little earlier.
ReceiveRing::Shape datagram_shape(rte_mempool* pool, uint32_t depth) noexcept {
  constexpr uint32_t largest = grh_size + largest_link_mtu;
  constexpr uint32_t usual = grh_size + 2048;
  const uint32_t room = rte_pktmbuf_data_room_size(pool);
  const uint32_t offset = std::min<uint32_t>(received_ip_offset - datagram_overhead, room - usual);
  const uint32_t bytes = std::min(room - offset, largest);
  return {.depth = depth,
          .segments = 1,
          .offset = uint16_t(offset),
          .segment_bytes = bytes,
          .id_tag = 0,
          .spill_bytes = largest - bytes};
}

}  // namespace

uint16_t datagram_capacity(rte_mempool* pool) noexcept {
  return datagram_shape(pool, 0).segment_bytes - datagram_overhead;
}

IpoibQueue::IpoibQueue(hca::Hca& hca, Setup setup)
    : hca_(hca),
      context_(setup.context),
      reserve_(setup.reserve),
      address_handles_(setup.address_handles),
      depths_(within(setup.depths, hca.limits())),
      port_guid_(hca.identity().port_guid),
      keys_(keys_for(std::move(setup.memory))),
      datagram_budget_{2 * depths_.datagram_sends},
      connected_budget_{depths_.connected_send_buffers},
      domain_(hca.create_domain()),
      // An overrun is fatal, so each CQ holds every request that could be flushed into it at once.
      receive_cq_(hca.create_cq(*domain_, depths_.datagram_receives + depths_.connected_receives)),
      send_cq_(hca.create_cq(
          *domain_, datagram_budget_.total + connected_budget_.total + depths_.datagram_sends)),
      datagram_ring_(hca, *domain_, datagram_shape(context_.pool, depths_.datagram_receives),
                     context_.pool, keys_) {
  pairs_.reserve(max_queue_pairs);
  for (unsigned i = 0; i < burst_size; ++i) {
    requests_[i].next = i + 1 < burst_size ? &requests_[i + 1] : nullptr;
    requests_[i].sg_list = &single_segments_[i];
    requests_[i].num_sge = 1;
    requests_[i].opcode = IBV_WR_SEND;
  }
}

std::unique_ptr<ReceiveRing> IpoibQueue::create_connected_ring(rte_mempool* pool,
                                                               std::vector<KeyedRange> memory) {
  const ReceiveRing::Shape shape{
      .depth = depths_.connected_receives,
      .segments = std::min(ReceiveRing::max_segments, hca_.limits().srq_segments),
      .offset = received_ip_offset - sizeof(IpoibHeader),
      .segment_bytes = largest_link_mtu,
      .id_tag = connected_tag};
  return std::make_unique<ReceiveRing>(hca_, *domain_, shape, pool, keys_for(std::move(memory)));
}

void IpoibQueue::adopt(std::unique_ptr<ReceiveRing>& ring, rte_mempool* pool) noexcept {
  connected_ring_.swap(ring);
  connected_pool_ = pool;
}

std::unique_ptr<QueuePair> IpoibQueue::create_datagram_qp(InterfaceId interface) {
  return create_qp(interface, IBV_QPT_UD);
}

std::unique_ptr<QueuePair> IpoibQueue::create_connected_qp(InterfaceId interface) {
  return create_qp(interface, IBV_QPT_RC);
}

std::unique_ptr<QueuePair> IpoibQueue::create_qp(InterfaceId interface, ibv_qp_type type) {
  const bool datagram = type == IBV_QPT_UD;
  const uint32_t depth = datagram ? depths_.datagram_sends : depths_.connected_sends;
  const uint32_t segments = datagram ? datagram_segments : max_send_segments;
  ibv_qp_init_attr attributes{
      .send_cq = send_cq_.get(),
      .recv_cq = receive_cq_.get(),
      .srq = datagram ? &datagram_ring_.verbs() : &connected_ring_->verbs(),
      .cap = {.max_send_wr = depth,
              .max_send_sge = std::min(segments, hca_.limits().send_segments),
              .max_inline_data = inline_bytes},
      .qp_type = type};
  hca::Owned<ibv_qp> qp = hca_.create_qp(*domain_, attributes);
  attributes.cap.max_send_sge = std::min(attributes.cap.max_send_sge, max_send_segments);
  attributes.cap.max_inline_data = std::min(attributes.cap.max_inline_data, inline_bytes);
  return std::make_unique<QueuePair>(std::move(qp), attributes.cap, depth, interface,
                                     datagram ? datagram_budget_ : connected_budget_);
}

bool IpoibQueue::owns(const void* queue) const noexcept {
  return queue == receive_cq_.get() || queue == send_cq_.get() ||
         queue == &datagram_ring_.verbs() ||
         (connected_ring_ && queue == &connected_ring_->verbs());
}

QueuePair* IpoibQueue::find(uint32_t qpn) const noexcept {
  const auto found = std::ranges::lower_bound(pairs_, qpn, {}, &Entry::qpn);
  return found != pairs_.end() && found->qpn == qpn ? found->pair : nullptr;
}

bool IpoibQueue::add(QueuePair& pair) noexcept {
  if (pairs_.size() == max_queue_pairs) return false;
  const auto qpn = uint32_t(pair.qpn());
  pairs_.insert(std::ranges::lower_bound(pairs_, qpn, {}, &Entry::qpn), {qpn, &pair});
  if (pair.is_datagram()) datagram_pairs_[pair.interface()] = &pair;
  return true;
}

void IpoibQueue::remove(QueuePair& pair) noexcept {
  std::erase_if(pairs_, [&](const Entry& entry) { return entry.pair == &pair; });
  if (datagram_pairs_[pair.interface()] == &pair) datagram_pairs_[pair.interface()] = nullptr;
}

}  // namespace ipoib
