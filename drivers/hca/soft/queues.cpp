#include "hca/soft/queues.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>

#include "hca/soft/generator.hpp"
#include "hca/soft/sender.hpp"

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
  if (cq.has_waiting_sends.load(std::memory_order_relaxed)) resume_sends(cq);
  const int polled = cq.pop(count, out);
  if (polled == count || !cq.has_generators.load(std::memory_order_relaxed)) return polled;
  return polled + generate(cq, count - polled, out + polled);
}

}  // namespace

ibv_wc failed_completion(const Qp& qp, uint64_t wr_id, ibv_wc_status status) noexcept {
  return {.wr_id = wr_id, .status = status, .opcode = ibv_wc_opcode(0xff), .qp_num = qp.qp_num};
}

Device::Device(Subnet& on, Port& at)
    : ibv_context{}, subnet(on), port(at), bell(!on.options.virtual_time) {
  ops.post_send = post_send;
  ops.post_recv = post_recv;
  ops.post_srq_recv = post_srq_recv;
  ops.poll_cq = poll_cq;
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
  // In locals, because the stores below could otherwise alias them.
  const uint32_t end = head + depth;
  const uint32_t most = segments;
  const uint32_t wrap = mask;
  ibv_sge* const first = cells.get();
  uint32_t position = tail;
  for (; request != nullptr && position != end; request = request->next, ++position) {
    const auto count = uint32_t(request->num_sge);
    ibv_sge* cell = first + size_t{position & wrap} * (most + 1);
    if (count == 1) [[likely]] {
      // By field: the caller has just stored them so, and a wider load would have to wait.
      cell[1].addr = request->sg_list->addr;
      cell[1].length = request->sg_list->length;
      cell[1].lkey = request->sg_list->lkey;
    } else if (count == 2 && most >= 2) {
      for (unsigned i = 0; i < 2; ++i) {
        cell[i + 1].addr = request->sg_list[i].addr;
        cell[i + 1].length = request->sg_list[i].length;
        cell[i + 1].lkey = request->sg_list[i].lkey;
      }
    } else if (count <= most) {
      std::copy_n(request->sg_list, count, cell + 1);
    } else {
      break;
    }
    cell->addr = request->wr_id;
    cell->length = count;
  }
  tail = position;
  if (request == nullptr) return 0;
  *refused = request;
  misuses.add("a receive of {} segments was refused by a queue that holds {} of {} entries",
              request->num_sge, tail - head, depth);
  return position == end ? ENOMEM : EINVAL;
}

Cq::Cq(Domain& in, uint32_t depth)
    : ibv_cq{.context = in.context, .cqe = int(depth)},
      domain(in),
      mask(std::bit_ceil(depth) - 1),
      entries(std::make_unique_for_overwrite<Completion[]>(mask + 1)) {}

bool Cq::push(const Completion& completion) noexcept {
  const std::lock_guard hold(lock);
  if (broken) return false;
  const uint32_t position = tail.load(std::memory_order_relaxed);
  if (position - head.load(std::memory_order_relaxed) == uint32_t(cqe)) {
    device_of(*this).subnet.misuses.add("a CQ of {} entries overran", cqe);
    fail();
    return false;
  }
  entries[position & mask] = completion;
  tail.store(position + 1, std::memory_order_relaxed);
  return true;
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
        {failed_completion(*this, queue.entry(queue.head)->addr, IBV_WC_WR_FLUSH_ERR)});
  }
}

// Like mlx5, this discards the QP's completions, and with them the SRQ entries that they consumed.
void Qp::reset() noexcept {
  actual_state = IBV_QPS_RESET;
  send_completions().discard(qpn());
  receive_completions().discard(qpn());
  if (own_receives) {
    const std::lock_guard hold(own_receives->lock);
    own_receives->head = own_receives->tail;
  }
  retired = posted;
  waiting = 0;
  stuck = false;
  established = false;
  give_up.reset();
}

}  // namespace ipoib::hca::soft
