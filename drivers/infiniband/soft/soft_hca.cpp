// The set-up verbs of SoftHca. Its events and MADs are in soft_hca_port.cpp, and its rings in
// soft_hca_rings.cpp.
#include "infiniband/soft/soft_hca.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "infiniband/soft/generator.hpp"
#include "infiniband/soft/qp_states.hpp"
#include "infiniband/soft/sender.hpp"

namespace ipoib::hca::soft {
namespace {

// Those of a ConnectX-5, but for the groups.
constexpr Limits device_limits{.queue_depth = 32'768,
                               .cq_depth = 4'194'303,
                               .send_segments = 30,
                               .srq_segments = most_wqe_segments,
                               .attached_groups = 8192};
// So many destroyed AHs stay dead, for a late use to be seen.
constexpr size_t ah_quarantine = 1024;

template <typename T>
void erase_owner(std::vector<std::unique_ptr<T>>& owners, const T* object) {
  std::erase_if(owners, [&](const auto& owner) { return owner.get() == object; });
}

}  // namespace

SoftHca::SoftHca(Subnet& subnet, Port& port, MadNetwork& network)
    : device_(subnet, port),
      subnet_(subnet),
      port_(port),
      network_(network),
      identity_(identity_of(port)),
      agent_(++subnet.last_serial) {
  port_.users.push_back(this);
}

SoftHca::~SoftHca() {
  const Turn turn(subnet_.control);
  if (!mrs_.empty() || !domains_.empty() || ahs_.size() != dead_ahs_.size()) {
    subnet_.misuses.add("{} was closed before all its objects were destroyed", identity_.device);
  }
  leave_port();
  for (const auto& domain : domains_) std::erase(subnet_.gates, &domain->gate);
  std::erase(port_.users, this);
}

const Limits& SoftHca::limits() const noexcept { return device_limits; }

SoftHca::Turn SoftHca::enter() {
  Turn turn(subnet_.control);
  if (device_.vanished) throw Error("{} has vanished", identity_.device);
  return turn;
}

bool SoftHca::is_still_used(uint32_t users, const char* what) noexcept {
  if (users != 0) subnet_.misuses.add("{} was destroyed while {} queues use it", what, users);
  return users != 0;
}

Owned<ibv_mr> SoftHca::register_memory(void* start, size_t length) {
  const Turn turn = enter();
  if (start == nullptr || length == 0) refuse(device_, "an empty memory region");
  auto& regions = device_.regions;
  const auto index = uint32_t(std::ranges::find(regions, 0, &Region::length) - regions.begin());
  if (index > Device::key_index_mask) throw Error("{}: too many memory regions", identity_.device);
  const uint32_t key = index + (++subnet_.last_serial % 0xffff + 1) * (Device::key_index_mask + 1);

  const Subnet::Freeze freeze(subnet_);
  regions.resize(std::max<size_t>(regions.size(), index + 1));
  regions[index] = {reinterpret_cast<uintptr_t>(start), length, key};
  return own(&(mrs_[key] = {.context = &device_, .addr = start, .length = length, .lkey = key}));
}

void SoftHca::destroy(ibv_mr* mr) noexcept {
  const Turn turn(subnet_.control);
  const Subnet::Freeze freeze(subnet_);
  const uint32_t key = mr->lkey;
  device_.regions[key & Device::key_index_mask] = {};
  mrs_.erase(key);
}

Owned<ibv_pd> SoftHca::create_domain() {
  const Turn turn = enter();
  Domain& domain = *domains_.emplace_back(std::make_unique<Domain>());
  domain.context = &device_;
  subnet_.gates.push_back(&domain.gate);
  return own<ibv_pd>(&domain);
}

void SoftHca::destroy(ibv_pd* domain) noexcept {
  const Turn turn(subnet_.control);
  auto* own_domain = static_cast<Domain*>(domain);
  if (is_still_used(own_domain->queue_count, "a domain")) return;
  std::erase(subnet_.gates, &own_domain->gate);
  erase_owner(domains_, own_domain);
}

Domain& SoftHca::checked_domain(ibv_pd& domain) {
  if (domain.context != &device_) refuse(device_, "a domain of another device");
  return static_cast<Domain&>(domain);
}

Owned<ibv_cq> SoftHca::create_cq(ibv_pd& domain, uint32_t depth, bool has_events) {
  const Turn turn = enter();
  if (depth == 0 || depth > device_limits.cq_depth) refuse(device_, "a CQ's depth is out of range");
  Cq& cq = *cqs_.emplace_back(std::make_unique<Cq>(checked_domain(domain), depth));
  ++cq.domain.queue_count;
  if (has_events) cq.channel = &cq.events.emplace();
  const Subnet::Freeze freeze(subnet_);
  cq.domain.cqs.push_back(&cq);
  return own<ibv_cq>(&cq);
}

bool SoftHca::take_completion_event(ibv_cq& cq) noexcept {
  Cq& own_cq = static_cast<Cq&>(cq);
  const std::lock_guard hold(own_cq.lock);
  return own_cq.events && own_cq.events->take();
}

void SoftHca::destroy(ibv_cq* cq) noexcept {
  const Turn turn(subnet_.control);
  const auto* own_cq = static_cast<Cq*>(cq);
  if (is_still_used(own_cq->qp_count, "a CQ")) return;
  std::erase_if(events_, [&](const Event& event) { return event.queue == cq; });
  --own_cq->domain.queue_count;
  const Subnet::Freeze freeze(subnet_);
  std::erase(own_cq->domain.cqs, own_cq);
  erase_owner(cqs_, own_cq);
}

Owned<ibv_srq> SoftHca::create_srq(ibv_pd& domain, uint32_t depth, uint32_t segments) {
  const Turn turn = enter();
  if (depth == 0 || depth > device_limits.queue_depth || segments > device_limits.srq_segments) {
    refuse(device_, "an SRQ's depth or segment count is out of range");
  }
  ++checked_domain(domain).queue_count;
  Srq& srq = *srqs_.emplace_back(std::make_unique<Srq>(depth, segments));
  srq.context = &device_;
  srq.pd = &domain;
  return own<ibv_srq>(&srq);
}

void SoftHca::destroy(ibv_srq* srq) noexcept {
  const Turn turn(subnet_.control);
  const auto* own_srq = static_cast<Srq*>(srq);
  if (is_still_used(own_srq->qp_count, "an SRQ")) return;
  --static_cast<Domain*>(srq->pd)->queue_count;
  erase_owner(srqs_, own_srq);
}

void SoftHca::check_qp_attributes(const ibv_qp_init_attr& attributes) {
  const auto is_ours = [&](const auto* queue) { return queue && queue->context == &device_; };
  if (attributes.qp_type != IBV_QPT_UD && attributes.qp_type != IBV_QPT_RC) {
    refuse(device_, "only UD and RC are offered");
  }
  if (!is_ours(attributes.send_cq) || !is_ours(attributes.recv_cq) ||
      (attributes.srq != nullptr && !is_ours(attributes.srq))) {
    refuse(device_, "a QP's CQ or SRQ is missing, or another device's");
  }
  const ibv_qp_cap& cap = attributes.cap;
  if (std::max(cap.max_send_wr, cap.max_recv_wr) > device_limits.queue_depth ||
      std::max(cap.max_send_sge, cap.max_recv_sge) > device_limits.send_segments ||
      cap.max_inline_data > most_inline_bytes) {
    refuse(device_, "a QP's depth, segment count or inline size is over the limit");
  }
}

Owned<ibv_qp> SoftHca::create_qp(ibv_pd& domain, ibv_qp_init_attr& attributes) {
  const Turn turn = enter();
  check_qp_attributes(attributes);
  const Qpn qpn = subnet_.take_qpn();
  Qp& qp = qps_.try_emplace(qpn, checked_domain(domain), qpn, attributes).first->second;
  ++qp.domain.queue_count;
  ++qp.send_completions().qp_count;
  ++qp.receive_completions().qp_count;
  if (qp.srq != nullptr) ++qp.shared()->qp_count;

  const Subnet::Freeze freeze(subnet_);
  port_.qps[qpn] = &qp;
  if (qp.is_reliable()) {
    qp.send_completions().rc_senders.push_back(&qp);
  } else {
    datagram_qps_.push_back(&qp);
  }
  return own<ibv_qp>(&qp);
}

size_t SoftHca::unplug(Qp& qp) noexcept {
  port_.qps.erase(qp.qpn());
  if (qp.is_reliable()) return 0;
  size_t count = 0;
  for (auto& [mgid, attached] : port_.attachments) {
    count += std::erase_if(attached, [&](const Attachment& entry) { return entry.qp == &qp; });
  }
  std::erase_if(port_.attachments, [](const auto& entry) { return entry.second.empty(); });
  return count;
}

void SoftHca::destroy(ibv_qp* qp) noexcept {
  if (port_.during_qp_commands) port_.during_qp_commands();
  const Turn turn(subnet_.control);
  const Subnet::Freeze freeze(subnet_);
  Qp& own_qp = *static_cast<Qp*>(qp);
  const Qpn qpn = own_qp.qpn();
  if (unplug(own_qp) != 0) subnet_.misuses.add("QP {:#x} was destroyed while attached", qp->qp_num);
  own_qp.reset();
  set_source(own_qp, {});
  std::erase(own_qp.send_completions().rc_senders, &own_qp);
  std::erase(own_qp.domain.ring_senders, &own_qp);
  std::erase(datagram_qps_, &own_qp);
  std::erase_if(events_, [&](const Event& event) { return event.qpn == qpn; });
  --own_qp.domain.queue_count;
  --own_qp.send_completions().qp_count;
  --own_qp.receive_completions().qp_count;
  if (qp->srq != nullptr) --own_qp.shared()->qp_count;
  qps_.erase(qpn);
}

void SoftHca::modify_qp(ibv_qp& qp, ibv_qp_attr attributes, int mask) {
  if (port_.during_qp_commands) port_.during_qp_commands();
  const Turn turn = enter();
  const Subnet::Freeze freeze(subnet_);
  // An adapter would have seen the doorbell by now.
  if (subnet_.is_stepped) read_ring(static_cast<Qp&>(qp));
  change_state(static_cast<Qp&>(qp), attributes, mask);
}

ibv_qp_state SoftHca::query_qp_state(ibv_qp& qp) {
  const Turn turn = enter();
  const Subnet::Freeze freeze(subnet_);  // a worker may be between a failure and its effect
  return qp.state = static_cast<Qp&>(qp).actual_state;
}

Owned<ibv_ah> SoftHca::create_ah(ibv_ah_attr attributes) {
  const Turn turn = enter();
  const Ah fresh{
      {.context = &device_}, checked_address(device_, attributes), address_vector(attributes)};
  if (dead_ahs_.size() <= ah_quarantine) return own<ibv_ah>(&ahs_.emplace_back(fresh));
  Ah* reused = dead_ahs_.front();
  dead_ahs_.pop_front();
  *reused = fresh;
  return own<ibv_ah>(reused);
}

bool SoftHca::has_pending_send(const ibv_ah* ah) const noexcept {
  return std::ranges::any_of(datagram_qps_, [&](const Qp* qp) {
    for (uint32_t slot = qp->retired; slot != qp->posted; ++slot) {
      if (qp->handles[slot & qp->slot_mask] == ah) return true;
    }
    return false;
  });
}

void SoftHca::destroy(ibv_ah* ah) noexcept {
  const Turn turn(subnet_.control);
  const Subnet::Freeze freeze(subnet_);
  Ah* own_ah = static_cast<Ah*>(ah);
  if (!device_.vanished && has_pending_send(ah)) {
    subnet_.misuses.add("the AH for LID {} was destroyed before its sends had completed",
                        uint16_t(own_ah->address.dlid));
  }
  own_ah->context = nullptr;
  dead_ahs_.push_back(own_ah);
}

void SoftHca::attach(ibv_qp& qp, const Gid& mgid, Lid mlid) {
  const Turn turn = enter();
  if (qp.qp_type != IBV_QPT_UD || !mgid.is_multicast() || mlid < first_multicast_lid) {
    refuse(device_, "attaching takes a UD QP, a multicast GID and a multicast LID");
  }
  if (port_.attachments.size() >= device_limits.attached_groups &&
      !port_.attachments.contains(mgid)) {
    throw Error("{} cannot attach to more multicast groups", identity_.device);
  }
  const Subnet::Freeze freeze(subnet_);
  const Attachment attachment{static_cast<Qp*>(&qp), mlid};
  auto& attached = port_.attachments[mgid];
  const auto known = std::ranges::find(attached, attachment.qp, &Attachment::qp);
  if (known == attached.end()) {
    attached.push_back(attachment);
  } else if (known->mlid != mlid) {
    refuse(device_, "a QP is attached to that group already, under another MLID");
  }
}

void SoftHca::detach(ibv_qp& qp, const Gid& mgid, Lid mlid) noexcept {
  const Turn turn(subnet_.control);
  if (device_.vanished) return;
  const Subnet::Freeze freeze(subnet_);
  auto& attached = port_.attachments[mgid];
  if (std::erase(attached, Attachment{static_cast<Qp*>(&qp), mlid}) == 0) {
    subnet_.misuses.add("QP {:#x} is not attached to that group under MLID {:#x}", qp.qp_num,
                        uint16_t(mlid));
  }
  if (attached.empty()) port_.attachments.erase(mgid);
}

void SoftHca::add_resources(Resources& total) {
  const auto add_receives = [&](ReceiveQueue& queue) {
    const std::lock_guard hold(queue.lock);
    total.posted_receives += queue.available();
  };
  total.memory_regions += mrs_.size();
  total.domains += domains_.size();
  total.cqs += cqs_.size();
  total.srqs += srqs_.size();
  total.qps += qps_.size();
  total.address_handles += ahs_.size() - dead_ahs_.size();
  for (const auto& srq : srqs_) add_receives(srq->queue);
  for (auto& [qpn, qp] : qps_) {
    if (qp.own_receives) add_receives(*qp.own_receives);
  }
}

}  // namespace ipoib::hca::soft
