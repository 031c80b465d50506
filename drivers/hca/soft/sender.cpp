#include "hca/soft/sender.hpp"

#include <algorithm>
#include <cerrno>

#include "hca/soft/switch.hpp"

namespace ipoib::hca::soft {
namespace {

constexpr uint32_t controlled_qkey = 0x8000'0000;
constexpr uint8_t rnr_retry_for_ever = 7;
constexpr Duration rnr_interval = 10ms;
constexpr unsigned plain_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;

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
  if (!qp.send_completions().push(completion)) qp.fail();
}

[[gnu::noinline]] void succeed(Qp& qp, const ibv_send_wr& request, uint32_t retires) noexcept {
  complete(qp,
           {{.wr_id = request.wr_id, .opcode = IBV_WC_SEND, .qp_num = qp.qp_num}, &qp, retires});
}

// An unsignalled send holds its slot until a later completion is polled.
void finish(Qp& qp, const ibv_send_wr& request, ibv_wc_status status, uint32_t retires) noexcept {
  qp.give_up.reset();
  if (status == IBV_WC_SUCCESS) {
    if (qp.signals_all || (request.send_flags & IBV_SEND_SIGNALED) != 0) {
      succeed(qp, request, retires);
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

[[gnu::noinline]] int post_one(Qp& qp, const ibv_send_wr& request) noexcept {
  if (const int error = check_request(qp, request)) return error;
  const uint32_t slot = qp.posted++ & qp.slot_mask;
  if (qp.handles) qp.handles[slot] = request.wr.ud.ah;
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

// The benchmark path. It makes the checks of post_one() on a run of plain datagrams for sinks, and
// returns the first request that is anything else, or is to be sampled.
[[gnu::noinline]] ibv_send_wr* sink_datagrams(Qp& qp, ibv_send_wr* request) noexcept {
  const Device& device = device_of(qp);
  const Subnet& subnet = device.subnet;
  const Pkey pkey = qp.pkey();
  const PartitionSpec* partition = subnet.partition(pkey);
  if (partition == nullptr || qp.actual_state != IBV_QPS_RTS || is_silent(qp) || qp.signals_all ||
      !device.port.is_active() || device.port.fail_next_send || subnet.data_loss_percent != 0 ||
      qp.since_sample >= subnet.sample_one_in || qp.cap.max_send_sge == 0) {
    return request;
  }
  // In locals, because the stores below could otherwise alias them.
  const uint32_t qkey = partition->qkey;
  const uint32_t mtu = device.port.spec.mtu;
  const uint32_t inline_limit = qp.cap.max_inline_data;
  const uint16_t own_membership = pkey.value & ~pkey.partition();
  const uint16_t full_pkey = pkey.as_full_member().value;
  const std::span<const Station> stations = subnet.stations;
  const ibv_ah** const handles = qp.handles.get();
  const uint32_t slot_mask = qp.slot_mask;
  uint32_t posted = qp.posted;
  const uint32_t end =
      posted + std::min(free_slots(qp), subnet.sample_one_in - qp.since_sample - 1);

  Region region;
  for (; request != nullptr && posted != end; request = request->next) {
    const unsigned flags = request->send_flags;
    if (request->opcode != IBV_WR_SEND || request->num_sge != 1 || (flags & ~plain_flags) != 0)
      break;
    const ibv_sge& segment = *request->sg_list;
    if ((flags & IBV_SEND_INLINE) != 0) {
      if (segment.length > inline_limit) break;
    } else if (!region.covers(segment)) [[unlikely]] {
      region = device.region(segment.lkey);
      if (!region.covers(segment)) break;
    }
    const auto* ah = static_cast<const Ah*>(request->wr.ud.ah);
    if (ah == nullptr || ah->context != &device || ah->address.has_grh) break;
    if (size_t(ah->address.dlid) >= stations.size()) break;
    const Station& station = stations[size_t(ah->address.dlid)];
    if (Qpn{request->wr.ud.remote_qpn} != station.qpn || request->wr.ud.remote_qkey != qkey ||
        (station.pkey.value | own_membership) != full_pkey || segment.length > station.mtu ||
        segment.length > mtu || !is_for_sink({bytes_at(segment.addr), segment.length})) {
      break;
    }
    handles[posted++ & slot_mask] = ah;
    if ((flags & IBV_SEND_SIGNALED) != 0) succeed(qp, *request, posted);
  }
  qp.sunk.add(posted - qp.posted);
  qp.since_sample += posted - qp.posted;
  qp.posted = posted;
  return request;
}

// With many peers, each send would otherwise wait for two cache misses in turn.
// GCC drops a call to a function that only prefetches.
[[gnu::always_inline]] inline void prefetch_destinations(const Subnet& subnet,
                                                         const ibv_send_wr* first) noexcept {
  constexpr size_t stations_in_cache = 1024;
  const std::span<const Station> stations = subnet.stations;
  if (stations.size() <= stations_in_cache) return;
  for (const ibv_send_wr* request = first; request != nullptr; request = request->next) {
    const auto* ah = static_cast<const Ah*>(request->wr.ud.ah);
    if (ah == nullptr || size_t(ah->address.dlid) >= stations.size()) return;
    __builtin_prefetch(&ah->context);
    __builtin_prefetch(&stations[size_t(ah->address.dlid)]);
  }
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
  const bool sinking = device_of(qp).subnet.sample_one_in != 0 && !qp.is_reliable();
  if (sinking) prefetch_destinations(device_of(qp).subnet, request);
  for (; request != nullptr; request = request->next) {
    if (sinking) request = sink_datagrams(qp, request);
    if (request == nullptr) break;
    if (const int error = post_one(qp, *request)) {
      *refused = request;
      return error;
    }
  }
  return 0;
}

void resume_sends(Cq& cq) noexcept {
  const std::lock_guard hold(cq.domain.gate);
  bool some_wait = false;
  for (Qp* qp : cq.rc_senders) some_wait = resume(*qp) || some_wait;
  cq.has_waiting_sends = some_wait;
}

}  // namespace ipoib::hca::soft
