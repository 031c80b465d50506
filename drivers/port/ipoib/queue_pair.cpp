#include "port/ipoib/queue_pair.hpp"

#include <algorithm>
#include <bit>

#include "port/buffers.hpp"

namespace ipoib {

QueuePair::QueuePair(hca::Owned<ibv_qp> qp, const ibv_qp_cap& granted, uint32_t depth,
                     InterfaceId interface, SendBudget& budget)
    : qp_(std::move(qp)),
      qpn_(Qpn{qp_->qp_num}),
      is_datagram_(qp_->qp_type == IBV_QPT_UD),
      budget_(budget),
      in_flight_(std::bit_ceil(depth)),
      depth_(std::min(depth, granted.max_send_wr)),
      mask_(in_flight_.size() - 1),
      max_segments_(granted.max_send_sge),
      max_inline_(granted.max_inline_data),
      interface_(interface) {}

// A message on a connection may hold 16 buffers, a datagram seldom more than one.
uint32_t QueuePair::cost(uint64_t first, uint32_t count) const noexcept {
  if (is_datagram()) return count;
  uint32_t buffers = 0;
  for (uint32_t i = 0; i < count; ++i) buffers += in_flight_[(first + i) & mask_]->nb_segs;
  return buffers;
}

void QueuePair::record(uint64_t first_number, Burst packets) noexcept {
  const size_t start = first_number & mask_;
  const size_t before_wrap = std::min(packets.size(), in_flight_.size() - start);
  std::ranges::copy(packets.first(before_wrap), &in_flight_[start]);
  std::ranges::copy(packets.subspan(before_wrap), in_flight_.begin());
}

void QueuePair::commit(uint32_t count) noexcept {
  const uint32_t charge = cost(posted() + 1, count);
  charged_ += charge;
  budget_.spent += charge;
  posted_.store(posted() + count, std::memory_order_release);
}

void QueuePair::release_through(uint64_t number) noexcept {
  const uint64_t first = completed() + 1;
  const auto count = uint32_t(number - completed());
  const uint32_t refund = cost(first, count);
  charged_ -= refund;
  budget_.spent -= refund;

  const uint32_t before_wrap = std::min<uint32_t>(count, in_flight_.size() - (first & mask_));
  free_packets({&in_flight_[first & mask_], before_wrap});
  free_packets({in_flight_.data(), count - before_wrap});
  completed_.store(number, std::memory_order_release);
}

void QueuePair::on_completion(const ibv_wc& completion, Drops& drops) noexcept {
  // Some devices keep completions across a reset, after which reclaim() has dealt with them.
  if (completion.wr_id <= completed() || completion.wr_id > posted()) return;
  if (completion.status != IBV_WC_SUCCESS) [[unlikely]] {
    drops.count(Drop::send_failed);
    mark_failed();
  }
  release_through(completion.wr_id);
}

void QueuePair::reclaim(Drops& drops) noexcept {
  drops.count(Drop::send_failed, posted() - completed());
  release_through(posted());
  failed_.store(false, std::memory_order_relaxed);
}

}  // namespace ipoib
