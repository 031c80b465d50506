#include "device/infiniband/queue_pair.hpp"

#include <algorithm>
#include <bit>

#include "device/buffers.hpp"

namespace ipoib {

QueuePair::QueuePair(hca::Owned<ibv_qp> qp, const ibv_qp_cap& granted, InterfaceId interface,
                     SendBudget& budget)
    : qp_(std::move(qp)),
      qpn_(Qpn{qp_->qp_num}),
      max_segments_(granted.max_send_sge),
      budget_(budget),
      in_flight_(std::make_unique<rte_mbuf*[]>(std::bit_ceil(granted.max_send_wr))),
      depth_(granted.max_send_wr),
      mask_(std::bit_ceil(granted.max_send_wr) - 1),
      max_inline_(granted.max_inline_data),
      interface_(interface),
      is_datagram_(qp_->qp_type == IBV_QPT_UD) {}

uint32_t QueuePair::buffers_in(uint64_t first, uint32_t count) const noexcept {
  uint32_t buffers = 0;
  for (uint32_t i = 0; i < count; ++i) buffers += in_flight_[(first + i) & mask_]->nb_segs;
  return buffers;
}

void QueuePair::free_slowly(uint64_t first, uint32_t count) noexcept {
  const uint32_t before_wrap = std::min<uint32_t>(count, mask_ + 1 - (first & mask_));
  free_packets({&in_flight_[first & mask_], before_wrap});
  free_packets({in_flight_.get(), count - before_wrap});
}

void QueuePair::reclaim(Drops& drops, Recycler& recycler) noexcept {
  drops.count(Drop::send_failed, pending());
  release(pending(), recycler);
  failed_.store(false, std::memory_order_relaxed);
}

}  // namespace ipoib
