#include "control/link/datagram_qps.hpp"

#include <algorithm>
#include <utility>

#include "base/error.hpp"

namespace ipoib {
namespace {

constexpr Duration retry_interval = 200ms;
constexpr Duration attach_retry_interval = 2s;

}  // namespace

DatagramQps::DatagramQps(hca::Hca& hca, HcaQueues& queues, InterfaceId interface, std::string name)
    : hca_(hca),
      queues_(queues),
      interface_(interface),
      name_(std::move(name)),
      members_(queues.size()) {}

DatagramQps::~DatagramQps() {
  for (size_t worker = 0; worker < members_.size(); ++worker) destroy(worker);
}

void DatagramQps::set_keys(std::optional<PartitionKeys> keys, uint16_t port_mtu) {
  if (keys == keys_ && port_mtu == port_mtu_) return;
  // The old index may stand for another partition by now, so all stop before any is reset.
  for (Member& member : members_) {
    if (!member.running) continue;
    member.pair->allow_sending(keys == member.running ? QueuePair::Sending{keys->qkey, port_mtu}
                                                      : QueuePair::Sending{});
  }
  keys_ = keys;
  port_mtu_ = port_mtu;
  retry_at_ = {};
}

void DatagramQps::on_failure(Qpn qpn) {
  for (Member& member : members_) member.failed |= member.pair && (*member.pair)->qpn() == qpn;
}

void DatagramQps::destroy(size_t worker) {
  if (worker == listener_) detach_all();
  members_[worker] = {};
}

// advance() attaches them again.
void DatagramQps::detach_all() {
  for (auto& [mgid, attachment] : attachments_) {
    if (std::exchange(attachment.done, false)) {
      hca_.detach((*members_[listener_].pair)->verbs(), mgid, attachment.mlid);
    }
  }
  attachments_missing_ = true;
  attach_at_ = {};
}

// Empty if nothing is wrong.
std::string_view DatagramQps::diagnose(size_t worker, Instant now) {
  Member& member = members_[worker];
  const HcaQueues::Pair& pair = *member.pair;
  if (member.failed) return "the HCA stopped it";
  if (pair->has_failed()) return "a send or receive failed";
  const bool is_stuck = member.stall.is_stuck(*pair, pair.worker_turns(), now);
  return is_stuck ? "its sends stopped completing" : "";
}

void DatagramQps::mend(size_t worker, Instant now) {
  Member& member = members_[worker];
  if (member.running) {
    if (member.pair->is_late()) return;
    const std::string_view cause = diagnose(worker, now);
    if (cause.empty() && member.running == keys_) return;
    if (!cause.empty()) {
      repair_log_.warn(now, "{}: resetting QP {}: {}", name_, (*member.pair)->qpn(), cause);
    }
    member.running.reset();
    member.is_resetting = true;
  }
  if (member.is_resetting && !member.pair->reset(now)) return;
  member.is_resetting = false;
  if (!keys_) return;
  if (!member.pair) {
    member.pair = std::make_unique<HcaQueues::Pair>(queues_, worker, interface_, IBV_QPT_UD);
    siblings_stale_ = true;
  }
  start_datagram_qp(hca_, (*member.pair)->verbs(), *keys_);
  member.pair->allow_sending({keys_->qkey, port_mtu_});
  member.running = keys_;
  member.failed = false;
  member.stall.restart();
}

bool DatagramQps::advance(Instant now) {
  if (now < retry_at_) return false;
  fault_.clear();
  for (size_t worker = 0; worker < members_.size(); ++worker) {
    try {
      mend(worker, now);
    } catch (const Error& error) {
      fault_ = error.what();
      repair_log_.warn(now, "{}: replacing a QP: {}", name_, fault_);
      destroy(worker);
      retry_at_ = now + retry_interval;
    }
  }
  const bool changed = fault_.empty() && update_qpns();
  if (const size_t listener = queues_.stand_in_for(0); listener != listener_) {
    detach_all();
    listener_ = listener;
    siblings_stale_ = true;
  }
  if (siblings_stale_) update_siblings();
  if (attachments_missing_ && now >= attach_at_) attach_missing(now);
  return changed;
}

bool DatagramQps::has_all() const {
  return std::ranges::all_of(members_, [](const Member& member) { return member.pair != nullptr; });
}

bool DatagramQps::update_qpns() {
  if (!has_all()) return false;
  bool changed = qpns_.empty();
  qpns_.resize(members_.size());
  for (size_t worker = 0; worker < members_.size(); ++worker) {
    const Qpn qpn = (*members_[queues_.stand_in_for(worker)].pair)->qpn();
    changed |= std::exchange(qpns_[worker], qpn) != qpn;
  }
  return changed;
}

void DatagramQps::update_siblings() {
  if (!has_all()) return;
  std::vector<Qpn> siblings;
  siblings.reserve(members_.size());
  for (const Member& member : members_) siblings.push_back((*member.pair)->qpn());
  members_[listener_].pair->set_siblings(std::move(siblings));
  siblings_stale_ = false;
}

void DatagramQps::attach(const Gid& mgid, Lid mlid) {
  const auto known = attachments_.find(mgid);
  if (known != attachments_.end() && known->second.mlid == mlid) return;
  detach(mgid);
  attachments_.emplace(mgid, Attachment{mlid});
  attachments_missing_ = true;
}

void DatagramQps::detach(const Gid& mgid) {
  const auto known = attachments_.extract(mgid);
  if (known && known.mapped().done) {
    hca_.detach((*members_[listener_].pair)->verbs(), mgid, known.mapped().mlid);
  }
}

void DatagramQps::attach_missing(Instant now) {
  if (!members_[listener_].running) return;
  attachments_missing_ = false;
  for (auto& [mgid, attachment] : attachments_) {
    if (attachment.done) continue;
    try {
      hca_.attach((*members_[listener_].pair)->verbs(), mgid, attachment.mlid);
      attachment.done = true;
    } catch (const Error& error) {
      attach_log_.warn(now, "{}: cannot hear group {} (the HCA takes {} groups): {}", name_, mgid,
                       hca_.limits().attached_groups, error.what());
      attachments_missing_ = true;
      attach_at_ = now + attach_retry_interval;
    }
  }
}

}  // namespace ipoib
