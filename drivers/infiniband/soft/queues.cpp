#include "infiniband/soft/queues.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>

#include "infiniband/soft/generator.hpp"
#include "infiniband/soft/sender.hpp"

namespace ipoib::hca::soft {
namespace {

int post_srq_recv(ibv_srq* srq, ibv_recv_wr* request, ibv_recv_wr** refused) {
  return static_cast<Srq*>(srq)->queue.post(request, refused, device_of(*srq).subnet.misuses);
}

int post_recv(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** refused) {
  Qp& qp = *static_cast<Qp*>(handle);
  MisuseLog& misuses = device_of(qp).subnet.misuses;
  if (!qp.own_receives || qp.actual_state == IBV_QPS_RESET) {
    misuses.add("QP {:#x}: a receive was posted in RESET, or beside an SRQ", qp.qp_num);
    *refused = request;
    return EINVAL;
  }
  const int result = qp.own_receives->post(request, refused, misuses);
  if (qp.actual_state == IBV_QPS_ERR) qp.flush_receives();
  return result;
}

int poll_cq(ibv_cq* handle, int count, ibv_wc* out) {
  Cq& cq = *static_cast<Cq*>(handle);
  prepare_poll(cq, count);
  return cq.pop(count, out);
}

int req_notify_cq(ibv_cq* handle, int /*solicited_only*/) {
  Cq& cq = *static_cast<Cq*>(handle);
  const std::lock_guard hold(cq.lock);
  if (cq.ring) device_of(cq).subnet.misuses.add("a CQ whose ring is in use was armed by verbs");
  cq.arm(/*is_behind=*/false);
  return 0;
}

}  // namespace

void prepare_poll(Cq& cq, uint32_t count) noexcept {
  if (!cq.has_waiting_sends.load(std::memory_order_relaxed) &&
      !cq.has_generators.load(std::memory_order_relaxed)) {
    return;
  }
  const std::lock_guard hold(cq.domain.gate);
  resume_sends(cq);
  generate(cq, count - std::min(count, cq.unread()));
}

ibv_wc failed_completion(const Qp& qp, uint64_t wr_id, ibv_wc_status status) noexcept {
  return {.wr_id = wr_id, .status = status, .opcode = ibv_wc_opcode(0xff), .qp_num = qp.qp_num};
}

Device::Device(Subnet& on, Port& at)
    : ibv_context{}, subnet(on), port(at), bell(!on.options.virtual_time) {
  ops.post_send = post_send;
  ops.post_recv = post_recv;
  ops.post_srq_recv = post_srq_recv;
  ops.poll_cq = poll_cq;
  ops.req_notify_cq = req_notify_cq;
}

bool Device::is_registered(const ibv_sge& segment) const noexcept {
  if (segment.length == 0 || region(segment.lkey).covers(segment)) return true;
  subnet.misuses.add("lkey {:#x} does not cover a segment of {} bytes", segment.lkey,
                     segment.length);
  return false;
}

ReceiveQueue::ReceiveQueue(uint32_t most_requests, uint32_t most_segments)
    : depth(most_requests),
      segments(std::max(most_segments, 1U)),
      mask(std::bit_ceil(depth) - 1),
      cells(std::make_unique_for_overwrite<ibv_sge[]>(size_t{mask + 1} * (segments + 1))) {}

int ReceiveQueue::post(ibv_recv_wr* request, ibv_recv_wr** refused, MisuseLog& misuses) noexcept {
  const std::lock_guard hold(lock);
  if (ring) misuses.add("a receive was posted by verbs to an SRQ whose ring is in use");
  for (; request != nullptr && tail - head < depth && uint32_t(request->num_sge) <= segments;
       request = request->next) {
    ibv_sge* cell = entry(tail++);
    *cell = {.addr = request->wr_id, .length = uint32_t(request->num_sge)};
    std::copy_n(request->sg_list, request->num_sge, cell + 1);
  }
  if (request == nullptr) return 0;
  *refused = request;
  misuses.add("a receive of {} segments was refused by a queue that holds {} of {} entries",
              request->num_sge, tail - head, depth);
  return tail - head == depth ? ENOMEM : EINVAL;
}

const ibv_sge* ReceiveQueue::take(MisuseLog& misuses) noexcept {
  if (ring) return ring->take(misuses);
  return head == tail ? nullptr : entry(head++);
}

Cq::Cq(Domain& in, uint32_t depth)
    : ibv_cq{.context = in.context, .cqe = int(depth)},
      domain(in),
      mask(std::bit_ceil(depth) - 1),
      entries(std::make_unique_for_overwrite<Completion[]>(mask + 1)) {}

bool Cq::push(const Qp& of, const Completion& completion, const Message* scattered,
              Writes writes) noexcept {
  const std::lock_guard hold(lock);
  if (broken) return false;
  const uint32_t position = tail.load(std::memory_order_relaxed);
  if (ring ? ring->is_full() : position - head.load(std::memory_order_relaxed) == uint32_t(cqe)) {
    device_of(*this).subnet.misuses.add("a CQ of {} entries overran", cqe);
    fail();
    return false;
  }
  if (!ring) {
    entries[position & mask] = completion;
    tail.store(position + 1, std::memory_order_relaxed);
    if (events) events->fire();
    return true;
  }
  const bool of_send = completion.sender != nullptr;
  if (of_send) completion.sender->retired.store(completion.retires, std::memory_order_release);
  const void* written = ring->write(completion.wc, of_send, of.user_index, scattered);
  if (writes == Writes::evicted) evict(written, sizeof(mlx5_cqe64));
  if (events) events->fire();
  return true;
}

void Cq::arm(bool is_behind) noexcept {
  if (!events) return device_of(*this).subnet.misuses.add("a CQ without a channel was armed");
  events->arm();
  if (is_behind) events->fire();
}

uint32_t Cq::unread() noexcept {
  const std::lock_guard hold(lock);
  return ring ? ring->unread() : tail - head;
}

int Cq::pop(int count, ibv_wc* out) noexcept {
  if (head.load(std::memory_order_relaxed) == tail.load(std::memory_order_relaxed)) return 0;
  const std::lock_guard hold(lock);
  const uint32_t first = head.load(std::memory_order_relaxed);
  const uint32_t taken = std::min(uint32_t(count), tail.load(std::memory_order_relaxed) - first);
  for (uint32_t i = 0; i < taken; ++i) {
    const Completion& entry = entries[(first + i) & mask];
    out[i] = entry.wc;
    if (entry.sender != nullptr) {
      entry.sender->retired.store(entry.retires, std::memory_order_release);
    }
  }
  head.store(first + taken, std::memory_order_relaxed);
  return int(taken);
}

void Cq::discard(Qpn qpn) noexcept {
  const std::lock_guard hold(lock);
  uint32_t kept = head;
  for (uint32_t position = kept, end = tail; position != end; ++position) {
    const Completion entry = entries[position & mask];
    if (Qpn{entry.wc.qp_num} != qpn) entries[kept++ & mask] = entry;
  }
  tail = kept;
}

void Cq::fail() noexcept {
  if (broken.exchange(true)) return;
  has_event = true;
  device_of(*this).bell.raise(Bell::queue_events);
}

Backlog::Backlog(uint32_t slots, const ibv_qp_cap& cap)
    : segments_each(std::max(cap.max_send_sge, 1U)),
      inline_each(cap.max_inline_data),
      requests(std::make_unique_for_overwrite<ibv_send_wr[]>(slots)),
      segments(std::make_unique_for_overwrite<ibv_sge[]>(size_t{slots} * segments_each)),
      inline_bytes(std::make_unique_for_overwrite<uint8_t[]>(size_t{slots} * inline_each)) {}

void Backlog::keep(uint32_t slot, const ibv_send_wr& request, const Message& message) noexcept {
  ibv_send_wr& kept = requests[slot] = request;
  kept.sg_list = &segments[size_t{slot} * segments_each];
  if ((request.send_flags & IBV_SEND_INLINE) == 0) {
    std::ranges::copy(message.segments, kept.sg_list);
    return;
  }
  kept.num_sge = 1;
  *kept.sg_list =
      segment_of(message.copy_to({inline_bytes.get() + size_t{slot} * inline_each, inline_each}));
}

Qp::Qp(Domain& in, Qpn number, const ibv_qp_init_attr& attributes)
    : ibv_qp{.context = in.context,
             .qp_context = attributes.qp_context,
             .pd = &in,
             .send_cq = attributes.send_cq,
             .recv_cq = attributes.recv_cq,
             .srq = attributes.srq,
             .qp_num = uint32_t(number),
             .state = IBV_QPS_RESET,
             .qp_type = attributes.qp_type},
      domain(in),
      cap(attributes.cap),
      signals_all(attributes.sq_sig_all != 0),
      slot_mask(std::bit_ceil(cap.max_send_wr) - 1),
      dice(device_of(in).subnet.dice.next()) {
  if (srq == nullptr) own_receives.emplace(cap.max_recv_wr, cap.max_recv_sge);
  if (is_reliable()) {
    backlog.emplace(slot_mask + 1, cap);
  } else {
    handles = std::make_unique<const ibv_ah*[]>(slot_mask + 1);
  }
}

void Qp::raise(ibv_event_type event) noexcept {
  if (device_of(*this).vanished) return;
  events |= 1U << event;
  device_of(*this).bell.raise(Bell::queue_events);
}

void Qp::stop() noexcept {
  if (actual_state.exchange(IBV_QPS_ERR) == IBV_QPS_ERR) return;
  if (own_receives) {
    flush_receives();
  } else {
    raise(IBV_EVENT_QP_LAST_WQE_REACHED);
  }
}

void Qp::fail() noexcept {
  const ibv_qp_state seen = actual_state;
  if (seen == IBV_QPS_RESET || seen == IBV_QPS_ERR) return;
  raise(IBV_EVENT_QP_FATAL);
  stop();
}

void Qp::flush_receives() noexcept {
  ReceiveQueue& queue = receives();
  const std::lock_guard hold(queue.lock);
  for (; queue.head != queue.tail; ++queue.head) {
    receive_completions().push(
        *this, {failed_completion(*this, queue.entry(queue.head)->addr, IBV_WC_WR_FLUSH_ERR)});
  }
}

// Like libmlx5, this discards the QP's completions, and with them the SRQ entries that they
// consumed. In a ring they stay.
void Qp::reset() noexcept {
  actual_state = IBV_QPS_RESET;
  send_completions().discard(qpn());
  receive_completions().discard(qpn());
  if (own_receives) {
    const std::lock_guard hold(own_receives->lock);
    own_receives->head = own_receives->tail;
  }
  if (ring) ring->reset();
  retired = posted;
  waiting = 0;
  stuck = false;
  established = false;
  give_up.reset();
}

}  // namespace ipoib::hca::soft
