// The port's side of SoftHca: its state, events and MADs.
#include <bit>

#include "infiniband/soft/soft_hca.hpp"
#include "protocol/wire/mad.hpp"

namespace ipoib::hca::soft {
namespace {

constexpr size_t most_unread = 65'536;
constexpr size_t upper_tid_offset = 8;

template <typename T>
std::optional<T> take_first(std::deque<T>& queue, Bell& bell, Bell::Reason reason) {
  std::optional<T> first;
  if (!queue.empty()) {
    first = queue.front();
    queue.pop_front();
  }
  if (queue.empty()) bell.lower(reason);
  return first;
}

}  // namespace

Identity identity_of(const Port& port) {
  return {.device = fmt::format("soft{}", port.index),
          .node_guid = port.gid.guid(),
          .port_guid = port.gid.guid()};
}

PortStatus status_of(const Subnet& subnet, const Port& port) {
  return {.state = port.state,
          .lid = port.lid,
          .sm_lid = port.is_active() ? subnet.sm_lid : Lid{},
          .gid = port.gid,
          .mtu = port.spec.mtu,
          .megabits_per_second = rate_mbps(port.spec.rate),
          .requires_grh = port.spec.requires_grh,
          .pkeys = {port.pkeys.begin(), port.pkeys.end()}};
}

PortStatus SoftHca::query_port() {
  const Turn turn = enter();
  return status_of(subnet_, port_);
}

void SoftHca::raise(ibv_event_type port_event) {
  if (device_.vanished || events_.size() >= most_unread) return;
  events_.push_back({.type = port_event});
  device_.bell.raise(Bell::port_events);
}

// Workers cannot add to a list, so they only mark the queue.
void SoftHca::collect_queue_events() {
  for (const auto& cq : cqs_) {
    if (!cq->has_event.exchange(false)) continue;
    events_.push_back({.type = IBV_EVENT_CQ_ERR, .queue = static_cast<ibv_cq*>(cq.get())});
  }
  for (auto& [qpn, qp] : qps_) {
    if (port_.withholds_last_wqe_events) qp.events &= ~(1U << IBV_EVENT_QP_LAST_WQE_REACHED);
    for (uint32_t bits = qp.events.exchange(0); bits != 0; bits &= bits - 1) {
      events_.push_back({.type = ibv_event_type(std::countr_zero(bits)), .qpn = qpn});
    }
  }
  device_.bell.raise(Bell::port_events);
}

std::optional<Event> SoftHca::next_event() noexcept {
  const Turn turn(subnet_.control);
  if (device_.bell.lower(Bell::queue_events)) collect_queue_events();
  return take_first(events_, device_.bell, Bell::port_events);
}

void SoftHca::send_mad(const MadPeer& to, const Mad& mad) noexcept {
  const Turn turn(subnet_.control);
  if (device_.vanished || !port_.is_active()) return;
  const auto header = decode_mad_header(mad);
  const bool is_cm = header && header->management_class == MadClass::communication_management;
  if (!header || to.pkey_index >= pkey_table_size || (is_cm && port_.cm_owner != this)) {
    subnet_.misuses.add("a MAD has a bad header or P_Key index, or its class is not claimed");
    return;
  }
  if (port_.spec.requires_grh && !to.gid) {
    subnet_.misuses.add("a MAD lacks the GRH that its port requires");
    return;
  }
  MadPacket packet{.slid = port_.lid,
                   .dlid = to.lid,
                   .pkey = port_.pkeys[to.pkey_index],
                   .sl = to.sl,
                   .has_grh = to.gid.has_value(),
                   .sgid = port_.gid,
                   .bytes = mad};
  // As the kernel does, to find the agent that a response is for.
  if (!is_response(header->method)) store(&packet.bytes[upper_tid_offset], Be32(agent_));
  network_.send(packet);
  device_.bell.raise(Bell::fabric_work);
}

void SoftHca::deliver(const ReceivedMad& mad) {
  if (device_.vanished || mads_.size() >= most_unread) return;
  mads_.push_back(mad);
  device_.bell.raise(Bell::mads);
}

std::optional<ReceivedMad> SoftHca::receive_mad() noexcept {
  const Turn turn(subnet_.control);
  return take_first(mads_, device_.bell, Bell::mads);
}

bool SoftHca::claim(SoftHca*& owner, bool kernel_owns_it) noexcept {
  const Turn turn(subnet_.control);
  if (owner == nullptr && !kernel_owns_it && !device_.vanished) owner = this;
  return owner == this;
}

bool SoftHca::claim_sa_reports() noexcept {
  return claim(port_.report_owner, port_.spec.kernel_owns_sa_reports);
}

bool SoftHca::claim_cm() noexcept { return claim(port_.cm_owner, port_.spec.kernel_owns_cm); }

void SoftHca::leave_port() noexcept {
  const Subnet::Freeze freeze(subnet_);
  for (auto& [qpn, qp] : qps_) unplug(qp);
  if (port_.cm_owner == this) port_.cm_owner = nullptr;
  if (port_.report_owner == this) port_.report_owner = nullptr;
}

void SoftHca::vanish() {
  const Subnet::Freeze freeze(subnet_);
  raise(IBV_EVENT_DEVICE_FATAL);
  device_.vanished = true;
  mads_.clear();
  leave_port();
}

}  // namespace ipoib::hca::soft
