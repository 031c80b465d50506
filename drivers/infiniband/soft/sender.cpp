#include "infiniband/soft/sender.hpp"

#include <algorithm>
#include <cerrno>

#include "infiniband/soft/switch.hpp"

namespace ipoib::hca::soft {
namespace {

constexpr uint32_t controlled_qkey = 0x8000'0000;
constexpr uint8_t rnr_retry_for_ever = 7;
constexpr Duration rnr_interval = 10ms;

// Nothing while the send must wait.
using Outcome = std::optional<ibv_wc_status>;

Message message_of(const ibv_send_wr& request) noexcept {
  Message message{.segments = {request.sg_list, size_t(request.num_sge)}};
  for (const ibv_sge& segment : message.segments) message.length += segment.length;
  return message;
}

bool is_inline(const ibv_send_wr& request) noexcept {
  return (request.send_flags & IBV_SEND_INLINE) != 0;
}

uint32_t free_slots(const Qp& qp) noexcept {
  return qp.cap.max_send_wr - (qp.posted - qp.retired.load(std::memory_order_acquire));
}

Envelope envelope_to(const Qp& qp, const Address& address, Qpn destination) noexcept {
  const Port& port = device_of(qp).port;
  return {.slid = port.lid,
          .dlid = address.dlid,
          .pkey = qp.pkey(),
          .sl = address.sl,
          .has_grh = address.has_grh,
          .source = qp.qpn(),
          .destination = destination,
          .sgid = port.gid,
          .dgid = address.dgid};
}

ibv_wc_status send_datagram(Qp& qp, const ibv_send_wr& request, const Message& message) noexcept {
  const Device& device = device_of(qp);
  const auto* ah = static_cast<const Ah*>(request.wr.ud.ah);
  if (ah == nullptr || ah->context != qp.context) {
    device.subnet.misuses.add("QP {:#x}: a send's AH is destroyed, or another device's", qp.qp_num);
    return IBV_WC_LOC_QP_OP_ERR;
  }
  if (message.length > device.port.spec.mtu) {
    device.subnet.misuses.add("QP {:#x}: a datagram of {} bytes exceeds the port's MTU", qp.qp_num,
                              message.length);
    return IBV_WC_LOC_LEN_ERR;
  }
  Envelope envelope =
      envelope_to(qp, ah->address, Qpn{request.wr.ud.remote_qpn & uint32_t(multicast_qpn)});
  const uint32_t qkey = request.wr.ud.remote_qkey;
  envelope.qkey = (qkey & controlled_qkey) != 0 ? qp.qkey : qkey;
  forward_datagram(device.subnet, &qp, envelope, message);
  return IBV_WC_SUCCESS;
}

Outcome wait_at_most(Qp& qp, Duration patience, ibv_wc_status failure) noexcept {
  const Instant now = device_of(qp).subnet.now();
  if (!qp.give_up) qp.give_up = now + patience;
  return now < *qp.give_up ? Outcome() : failure;
}

Outcome send_reliable(Qp& qp, const Message& message) noexcept {
  if (device_of(qp).subnet.now() < qp.resend_at) return std::nullopt;
  Envelope envelope = envelope_to(qp, qp.peer, qp.peer_qpn);
  envelope.psn = qp.send_psn;
  envelope.path_mtu = qp.path_mtu;
  switch (forward_reliable(device_of(qp).subnet, &qp, envelope, message)) {
    case Verdict::delivered:
      qp.send_psn = envelope.psn_after(message.length);
      return IBV_WC_SUCCESS;
    case Verdict::refused: return IBV_WC_REM_INV_REQ_ERR;
    case Verdict::unreachable:
      if (qp.ack_timeout == 0) break;
      return wait_at_most(qp, 4096ns * (int64_t{1} << qp.ack_timeout) * (qp.retries + 1),
                          IBV_WC_RETRY_EXC_ERR);
    case Verdict::no_buffer:
      if (qp.rnr_retries == rnr_retry_for_ever) break;
      return wait_at_most(qp, rnr_interval * qp.rnr_retries, IBV_WC_RNR_RETRY_EXC_ERR);
    case Verdict::congested: break;
  }
  qp.give_up.reset();
  return std::nullopt;
}

Outcome carry_out(Qp& qp, const ibv_send_wr& request, const Message& message) noexcept {
  const Device& device = device_of(qp);
  if (qp.actual_state != IBV_QPS_RTS) return IBV_WC_WR_FLUSH_ERR;
  if (request.opcode != IBV_WR_SEND || (request.send_flags & IBV_SEND_IP_CSUM) != 0) {
    device.subnet.misuses.add("QP {:#x}: only plain sends are offered", qp.qp_num);
    return IBV_WC_LOC_QP_OP_ERR;
  }
  if (device.port.fail_next_send && device.port.fail_next_send.exchange(false)) {
    return IBV_WC_LOC_QP_OP_ERR;
  }
  const auto is_registered = [&](const ibv_sge& segment) { return device.is_registered(segment); };
  if (!is_inline(request) && !std::ranges::all_of(message.segments, is_registered)) {
    return IBV_WC_LOC_PROT_ERR;
  }
  return qp.is_reliable() ? send_reliable(qp, message) : send_datagram(qp, request, message);
}

void complete(Qp& qp, const Completion& completion) noexcept {
  if (!qp.send_completions().push(qp, completion)) qp.fail();
}

// An unsignalled send holds its slot until a later completion is polled.
void finish(Qp& qp, const ibv_send_wr& request, ibv_wc_status status, uint32_t retires) noexcept {
  qp.give_up.reset();
  if (status == IBV_WC_SUCCESS) {
    if (qp.signals_all || (request.send_flags & IBV_SEND_SIGNALED) != 0) {
      complete(
          qp, {{.wr_id = request.wr_id, .opcode = IBV_WC_SEND, .qp_num = qp.qp_num}, &qp, retires});
    }
    return;
  }
  complete(qp, {failed_completion(qp, request.wr_id, status), &qp, retires});
  if (qp.is_reliable()) {
    qp.stop();
  } else {
    ibv_qp_state running = IBV_QPS_RTS;
    qp.actual_state.compare_exchange_strong(running, IBV_QPS_SQE);
  }
}

bool is_silent(const Qp& qp) noexcept { return qp.stuck || device_of(qp).vanished; }

int check_request(const Qp& qp, const ibv_send_wr& request) noexcept {
  MisuseLog& misuses = device_of(qp).subnet.misuses;
  if (qp.actual_state < IBV_QPS_RTS) {
    misuses.add("QP {:#x}: a send was posted before RTS", qp.qp_num);
    return EINVAL;
  }
  if (free_slots(qp) == 0) {
    misuses.add("QP {:#x}: its send queue of {} is full", qp.qp_num, qp.cap.max_send_wr);
    return ENOMEM;
  }
  if (uint32_t(request.num_sge) > qp.cap.max_send_sge) {
    misuses.add("QP {:#x}: a send has {} segments, over its limit", qp.qp_num, request.num_sge);
    return ENOMEM;
  }
  if (is_inline(request) && message_of(request).length > qp.cap.max_inline_data) {
    misuses.add("QP {:#x}: a send is over its inline limit", qp.qp_num);
    return ENOMEM;
  }
  return 0;
}

int post_one(Qp& qp, const ibv_send_wr& request) noexcept {
  if (const int error = check_request(qp, request)) return error;
  const uint32_t slot = qp.posted++ & qp.slot_mask;
  if (qp.handles && !qp.ring) qp.handles[slot] = request.wr.ud.ah;
  if (is_silent(qp)) return 0;
  const Message message = message_of(request);
  if (const Outcome outcome = qp.waiting == 0 ? carry_out(qp, request, message) : Outcome()) {
    finish(qp, request, *outcome, qp.posted);
  } else if (qp.backlog) {
    qp.backlog->keep(slot, request, message);
    ++qp.waiting;
    qp.send_completions().has_waiting_sends = true;
  }
  return 0;
}

// Whether some still wait.
bool resume(Qp& qp) noexcept {
  for (; qp.waiting != 0 && qp.backlog && !is_silent(qp); --qp.waiting) {
    const uint32_t position = qp.posted - qp.waiting;
    const ibv_send_wr& request = qp.backlog->requests[position & qp.slot_mask];
    const Outcome outcome = carry_out(qp, request, message_of(request));
    if (!outcome) return true;
    finish(qp, request, *outcome, position + 1);
  }
  return false;
}

}  // namespace

int post_send(ibv_qp* handle, ibv_send_wr* request, ibv_send_wr** refused) noexcept {
  Qp& qp = *static_cast<Qp*>(handle);
  const std::lock_guard hold(qp.send_completions().domain.gate);
  if (qp.ring) device_of(qp).subnet.misuses.add("QP {:#x}: verbs on a ring in use", qp.qp_num);
  for (; request != nullptr; request = request->next) {
    if (const int error = post_one(qp, *request)) {
      *refused = request;
      return error;
    }
  }
  return 0;
}

void read_ring(Qp& qp) noexcept {
  const Device& device = device_of(qp);
  while (qp.ring && qp.ring->has_next()) {
    SqReader::Wqe wqe;
    qp.ring->read(wqe);
    const bool needs_grh = device.port.spec.requires_grh || wqe.address.dlid >= first_multicast_lid;
    if (!qp.is_reliable() && needs_grh && !wqe.address.has_grh) wqe.fault = "lacks a GRH";
    if (wqe.fault != nullptr) {
      device.subnet.misuses.add("QP {:#x}: WQE {} {}", qp.qp_num, wqe.request.wr_id, wqe.fault);
      finish(qp, wqe.request, IBV_WC_LOC_QP_OP_ERR, qp.posted);
      continue;
    }
    // The WQE has a copy of its address, so the handle that it came from may be gone.
    Ah copy{{.context = qp.context}, wqe.address};
    wqe.request.wr.ud.ah = &copy;
    if (post_one(qp, wqe.request) != 0) qp.fail();
  }
}

void resume_sends(Cq& cq) noexcept {
  if (!cq.has_waiting_sends) return;
  bool some_wait = false;
  for (Qp* qp : cq.rc_senders) some_wait = resume(*qp) || some_wait;
  cq.has_waiting_sends = some_wait;
}

}  // namespace ipoib::hca::soft
