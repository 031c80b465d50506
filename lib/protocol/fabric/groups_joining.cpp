#include <bit>

#include "protocol/fabric/groups.hpp"

// Each function here calls the listener last, with copies, as the listener may change anything.
namespace ipoib::fabric {
namespace {

constexpr uint8_t ours_alone = join_state::non_member | join_state::send_only_non_member;
constexpr uint8_t listening = join_state::full | join_state::non_member;

constexpr Duration first_broadcast_retry = 750ms;
constexpr Duration longest_broadcast_retry = 1500ms;
constexpr Duration first_retry = 1500ms;  // a second at least, after jitter
constexpr Duration longest_retry = 16s;
constexpr Duration absence_lifetime = 1s;
constexpr Duration first_summary = 5min;
constexpr uint32_t refusals_to_lose = 3;
constexpr uint32_t refusals_per_lookup = 4;

bool is_usable(const McMemberRecord& record) {
  return record.mlid >= first_multicast_lid && record.mlid != permissive_lid &&
         mtu_bytes(record.mtu.code) != 0;
}

// OpenSM says "invalid" if the JoinState cannot create, and "too few" if the mask cannot.
bool may_mean_absent(MadStatus status) {
  return status == MadStatus::request_invalid || status == MadStatus::too_few_components ||
         status == MadStatus::no_records;
}

// The JoinState in an answer includes the kernel's bits, which come and go.
bool same_group(McMemberRecord one, const McMemberRecord& other) {
  one.join_state = other.join_state;
  return one == other;
}

}  // namespace

SaMessage Groups::join_request(const Gid& mgid, uint8_t state, bool may_create) const {
  McMemberRecord record{.mgid = mgid, .pkey = pkey_, .join_state = state};
  const McMemberRecord* model = may_create ? broadcast() : nullptr;
  if (model != nullptr) {
    record.qkey = model->qkey;
    record.mtu = {model->mtu.code};
    record.traffic_class = model->traffic_class;
    record.rate = {model->rate.code};
    record.sl = model->sl;
    record.flow_label = model->flow_label;
    record.hop_limit = model->hop_limit;
  }
  return {.method = MadMethod::set,
          .mask = model != nullptr ? member_mask::create : member_mask::join,
          .record = record};
}

void Groups::submit(const Gid& mgid, Group& group, Step step, Priority priority,
                    const SaMessage& message, Instant now) {
  const uint8_t state = std::get<McMemberRecord>(message.record).join_state;
  const auto on_reply = [this, mgid, state](const SaMessage& answer, Instant then) {
    on_answer(mgid, state, answer, then);
  };
  due_.cancel(mgid);
  group.own_bits |= state & ours_alone;
  group.step = step;
  group.request = {};
  group.request = sa_.submit(priority, message, on_reply, now);
  if (!group.request.pending()) due_.set(mgid, now + first_retry);
}

void Groups::join(const Gid& mgid, Group& group, Instant now, bool routine) {
  const GroupRole role = role_of(mgid, group);
  if (!running_ || (role != GroupRole::broadcast && !broadcast_confirmed_)) return;
  const uint8_t state = group.listeners > 0 ? listening
                        : group.routers > 0 ? join_state::non_member
                                            : join_state::send_only_non_member;
  Priority priority = Priority::join;
  if (role == GroupRole::broadcast) priority = Priority::broadcast_join;
  if (role == GroupRole::solicitor) priority = Priority::solicitation;
  submit(mgid, group, Step::join, routine ? Priority::background : priority,
         join_request(mgid, state, role == GroupRole::listener), now);
}

// One bit at a time: the SA refuses a leave that names any bit which it does not hold.
void Groups::leave(const Gid& mgid, Group& group, Instant now) {
  if (group.own_bits != 0) {
    const McMemberRecord record{.mgid = mgid, .join_state = std::bit_floor(group.own_bits)};
    submit(mgid, group, Step::leave, Priority::background,
           {.method = MadMethod::remove, .mask = member_mask::leave, .record = record}, now);
  } else if (role_of(mgid, group) == GroupRole::none) {
    groups_.erase(mgid);
  }
}

void Groups::withdraw(const Gid& mgid, Group& group, Instant now) {
  const bool had_record = group.record.has_value();
  const bool sender_waits = group.sender_waits;
  group = {.listeners = group.listeners,
           .routers = group.routers,
           .own_bits = group.own_bits,
           .was_member = group.own_bits != 0};
  due_.cancel(mgid);
  idle_checks_.cancel(mgid);
  remove_from_rounds(mgid);
  leave(mgid, group, now);
  if (had_record) listener_.group_left(mgid, now);
  if (sender_waits) listener_.group_absent(mgid, now);
}

void Groups::on_due(const Gid& mgid, Instant now) {
  Group& group = groups_.at(mgid);
  const GroupRole role = role_of(mgid, group);
  if (!running_ || role == GroupRole::none) {
    leave(mgid, group, now);
  } else if (role == GroupRole::solicitor && !group.record && !group.sender_waits) {
    withdraw(mgid, group, now);  // the cached absence has expired
  } else {
    join(mgid, group, now);
  }
}

void Groups::on_answer(const Gid& mgid, uint8_t state, const SaMessage& answer, Instant now) {
  Group& group = groups_.at(mgid);
  if (group.step == Step::leave) {
    group.own_bits &= uint8_t(~state);
    leave(mgid, group, now);
    return;
  }
  group.answered_at = now;
  const auto& record = std::get<McMemberRecord>(answer.record);
  if (answer.status == MadStatus::ok && is_usable(record)) {
    on_joined(mgid, group, record, now);
    return;
  }
  if (may_mean_absent(answer.status) && !group.was_member) group.own_bits &= uint8_t(~state);
  const auto status = answer.status == MadStatus::ok ? MadStatus::invalid_field : answer.status;
  if (mgid == broadcast_) {
    on_broadcast_refused(group, status, now);
  } else if (group.listeners + group.routers > 0) {
    on_listen_refused(mgid, group, status, now);
  } else {
    on_send_refused(mgid, group, status, now);
  }
}

void Groups::on_joined(const Gid& mgid, Group& group, const McMemberRecord& record, Instant now) {
  const GroupRole role = role_of(mgid, group);
  const bool receives = group.listeners + group.routers > 0;
  const bool changed =
      !group.record || !same_group(*group.record, record) || group.receives != receives;
  group.record = record;
  group.receives = receives;
  group.was_member = true;
  group.sender_waits = false;
  group.refusals = 0;
  if (role == GroupRole::broadcast) {
    broadcast_refusal_.reset();
    broadcast_lookup_ = {};
    broadcast_state_ = record.join_state | listening;
    if (!std::exchange(broadcast_confirmed_, true) || changed) {
      next_membership_check_ = vital_round_.next_turn = slow_round_.next_turn = now + 2s;
      for (auto& [other_mgid, other] : groups_) {
        const bool wanted =
            other.listeners + other.routers > 0 || other.record || other.sender_waits;
        if (wanted && other_mgid != broadcast_) join(other_mgid, other, now);
      }
    }
  }
  add_to_round(mgid, group);
  if (changed) listener_.group_joined(mgid, record, receives, now);
}

void Groups::adopt(const SavedGroups::Joined& saved, Instant now) {
  const Gid& mgid = saved.record.mgid;
  if (!running_ || !is_usable(saved.record) || !(saved.listens || saved.sends)) return;
  if (find(mgid) != nullptr) return;
  Group& group = groups_[mgid];
  if (saved.listens) {
    ++(saved.listens == Membership::full ? group.listeners : group.routers);
    inherited_listens_.set({mgid, *saved.listens}, now + inheritance_grace);
  } else {
    group.sends = saved.sends;
    idle_checks_.set(mgid, now + idle_interval);
  }
  group.record = saved.record;
  group.receives = group.listeners + group.routers > 0;
  group.own_bits |= saved.own_bits & ours_alone;
  group.was_member = true;
  group.sender_waits = false;
  if (!group.request.pending()) join(mgid, group, now);
  listener_.group_joined(mgid, saved.record, group.receives, now);
}

bool Groups::is_worth_saying(Group& group, bool is_new_cause, Instant now) {
  if (is_new_cause) group.refused_since = now;
  if (!is_new_cause && now < group.next_summary) return false;
  group.next_summary = now + first_summary + (now - group.refused_since);
  return true;
}

bool Groups::note_refusal(Group& group, MadStatus status, Instant now) {
  const bool is_new_cause = group.refusals++ == 0 || group.refusal != status;
  group.refusal = status;
  return is_worth_saying(group, is_new_cause, now);
}

// Unicast needs only this group's Q_Key and MTU, so its record stays.
void Groups::on_broadcast_refused(Group& group, MadStatus status, Instant now) {
  const bool is_same = std::exchange(group.refusal, status) == status;
  const bool must_look = group.refusals++ % refusals_per_lookup == 0 || !is_same;
  due_.set(broadcast_,
           now + random_.back_off(group.refusals, first_broadcast_retry, longest_broadcast_retry));
  if (status != MadStatus::request_invalid) {
    broadcast_lookup_ = {};
  } else if (must_look && !broadcast_lookup_.pending()) {
    broadcast_lookup_ = sa_.submit(
        Priority::join, {.mask = member_mask::mgid, .record = McMemberRecord{.mgid = broadcast_}},
        [this](const SaMessage& answer, Instant then) { on_broadcast_looked_up(answer, then); },
        now);
  }
  const bool sender_waits = std::exchange(group.sender_waits, false);

  if (status != MadStatus::request_invalid) report_broadcast_refusal({status, port_ability_}, now);
  if (sender_waits) listener_.group_absent(broadcast_, now);
}

void Groups::on_broadcast_looked_up(const SaMessage& answer, Instant now) {
  Refusal refusal{MadStatus::request_invalid, port_ability_, answer.status};
  if (answer.status == MadStatus::ok) {
    const auto& record = std::get<McMemberRecord>(answer.record);
    refusal.group_mtu = mtu_bytes(record.mtu.code);
    refusal.group_megabits_per_second = rate_mbps(record.rate.code);
  }
  report_broadcast_refusal(refusal, now);
}

void Groups::report_broadcast_refusal(const Refusal& refusal, Instant now) {
  Group& group = groups_.at(broadcast_);
  if (is_worth_saying(group, std::exchange(broadcast_refusal_, refusal) != refusal, now)) {
    listener_.join_failed(broadcast_, to_string(refusal), group.refusals);
  }
}

void Groups::on_listen_refused(const Gid& mgid, Group& group, MadStatus status, Instant now) {
  const bool news = note_refusal(group, status, now);
  const uint32_t refusals = group.refusals;
  due_.set(mgid, now + random_.back_off(refusals, first_retry, longest_retry));
  const bool lost = group.record && refusals >= refusals_to_lose;
  if (lost) group.record.reset();
  const bool sender_waits = std::exchange(group.sender_waits, false);

  if (lost) listener_.group_left(mgid, now);
  if (sender_waits) listener_.group_absent(mgid, now);
  if (news) listener_.join_failed(mgid, explain_join_failure(status), refusals);
}

bool Groups::try_to_create(const Gid& mgid, Group& group, Instant now) {
  const bool created_before = created_.contains(mgid);
  if (group.sends != Purpose::data || now < group.next_creation) return false;
  if (!created_before && (!group.sender_waits || created_.size() >= creation_limit)) return false;
  created_.insert(mgid);
  submit(mgid, group, Step::create_to_send, Priority::join,
         join_request(mgid, join_state::send_only_full, true), now);
  return true;
}

void Groups::on_send_refused(const Gid& mgid, Group& group, MadStatus status, Instant now) {
  const bool creating = group.step == Step::create_to_send;
  const bool merely_absent = !creating && may_mean_absent(status);
  if (merely_absent && try_to_create(mgid, group, now)) return;

  // A scan would fill the log, so solicitations never report.
  const bool news =
      !merely_absent && note_refusal(group, status, now) && group.sends == Purpose::data;
  const uint32_t refusals = group.refusals;
  if (creating) {
    created_.erase(mgid);
    group.next_creation = now + random_.back_off(refusals, first_retry, longest_retry);
  }
  if (group.sends == Purpose::solicitation) due_.set(mgid, now + absence_lifetime);
  remove_from_rounds(mgid);
  const bool lost = std::exchange(group.record, std::nullopt).has_value();
  const bool sender_waits = std::exchange(group.sender_waits, false);

  if (lost) listener_.group_left(mgid, now);
  if (sender_waits) listener_.group_absent(mgid, now);
  if (news) listener_.join_failed(mgid, explain_join_failure(status), refusals);
}

}  // namespace ipoib::fabric
