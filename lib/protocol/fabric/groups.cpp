#include "protocol/fabric/groups.hpp"

namespace ipoib::fabric {
namespace {

constexpr Duration membership_check_interval = 3s;
constexpr Duration shortest_round = 6s;
constexpr Duration answer_lifetime = 1s;
constexpr uint32_t credible_alarms = 3;

// All-hosts, all-nodes and solicited-node groups: without them, neighbours cannot find us.
bool is_vital(const Gid& mgid) {
  const uint64_t low = uint64_t(mgid.guid());
  return low == 1 || low >> 24 == 0x1ff;
}

}  // namespace

std::string_view to_string(GroupRole role) {
  switch (role) {
    case GroupRole::broadcast: return "broadcast";
    case GroupRole::listener: return "listener";
    case GroupRole::router: return "router";
    case GroupRole::sender: return "sender";
    case GroupRole::solicitor: return "solicitor";
    case GroupRole::none: return "none";
  }
  return "unknown";
}

std::string_view to_string(GroupState state) {
  switch (state) {
    case GroupState::waiting: return "waiting";
    case GroupState::joining: return "joining";
    case GroupState::joined: return "joined";
    case GroupState::rejoining: return "rejoining";
    case GroupState::failed: return "failed";
    case GroupState::absent: return "absent";
    case GroupState::leaving: return "leaving";
  }
  return "unknown";
}

Groups::Groups(SaClient& sa, Pkey pkey, Listener& listener, uint64_t seed, uint8_t scope)
    : sa_(sa),
      pkey_(pkey.as_full_member()),
      broadcast_(ipoib::broadcast_mgid(pkey, scope)),
      listener_(listener),
      random_(seed) {
  groups_[broadcast_].listeners = 1;
}

void Groups::start(Instant now) {
  if (!std::exchange(running_, true)) refresh(now);
}

void Groups::stop(Instant now) {
  if (!std::exchange(running_, false)) return;
  broadcast_confirmed_ = false;
  membership_check_ = {};
  broadcast_refusal_.reset();
  broadcast_lookup_ = {};
  // The broadcast group goes last, as the owner may need its record to undo the others.
  std::vector<Gid> mgids;
  for (const auto& [mgid, group] : groups_) {
    if (mgid != broadcast_) mgids.push_back(mgid);
  }
  mgids.push_back(broadcast_);
  for (const Gid& mgid : mgids) {
    if (running_) return;  // the listener started us again
    if (Group* group = lookup(mgid)) withdraw(mgid, *group, now);
  }
}

void Groups::refresh(Instant now) {
  if (!running_) return;
  broadcast_confirmed_ = false;
  membership_check_ = {};
  for (auto& [mgid, group] : groups_) {
    if (role_of(mgid, group) != GroupRole::none) group.request = {};
  }
  join(broadcast_, groups_.at(broadcast_), now);
}

void Groups::listen(const Gid& mgid, Instant now, Membership membership) {
  Group& group = groups_[mgid];
  const GroupRole before = role_of(mgid, group);
  ++(membership == Membership::full ? group.listeners : group.routers);
  if (role_of(mgid, group) != before) join(mgid, group, now);
}

void Groups::unlisten(const Gid& mgid, Instant now, Membership membership) {
  Group* group = lookup(mgid);
  if (group == nullptr) return;
  uint32_t& count = membership == Membership::full ? group->listeners : group->routers;
  const uint32_t least = mgid == broadcast_ && membership == Membership::full ? 1 : 0;
  if (count == least) return;
  --count;
  if (group->listeners + group->routers == 0) withdraw(mgid, *group, now);
}

Readiness Groups::want_to_send(const Gid& mgid, Purpose purpose, Instant now) {
  if (!running_) return Readiness::absent;
  Group* group = lookup(mgid);
  if (group != nullptr && group->listeners + group->routers > 0) {
    if (group->record) return Readiness::ready;
    if (group->refusals > 0) return Readiness::absent;
    group->sender_waits = true;
    return Readiness::pending;
  }

  const bool known = group != nullptr && group->sends;
  const bool asking = known && (group->request.pending() || group->sender_waits);
  const bool fresh = known && now < group->answered_at + answer_lifetime;
  const bool usable = known && group->record;
  const bool must_ask = !asking && !fresh && (!usable || purpose == Purpose::solicitation);
  const bool admitted =
      must_ask && (group != nullptr || groups_.size() < capacity) && admit(purpose, now);
  if (must_ask && !admitted && !usable) return Readiness::throttled;

  Group& wanted = groups_[mgid];
  if (wanted.sends != Purpose::data) {
    wanted.sends = purpose;
    if (usable) add_to_round(mgid, wanted);
  }
  wanted.recently_wanted = true;
  if (!idle_checks_.contains(mgid)) idle_checks_.set(mgid, now + idle_interval);
  if (admitted) join(mgid, wanted, now);
  if (usable) return Readiness::ready;
  if (!asking && !admitted) return Readiness::absent;
  wanted.sender_waits = true;
  return Readiness::pending;
}

bool Groups::admit(Purpose purpose, Instant now) {
  // A scan must not pile up questions for an SA that is away.
  if (sa_.state() != SaState::answering && sa_.backlog() >= joins_per_second) return false;
  return (purpose == Purpose::data ? data_joins_ : solicitation_joins_).take(now);
}

// A trap may be late or repeated, so it only prompts us to ask.
void Groups::on_trap(Trap trap, const Gid& mgid, Instant now) {
  if (trap != Trap::group_created && trap != Trap::group_deleted) return;
  Group* group = lookup(mgid);
  if (!running_ || group == nullptr || role_of(mgid, *group) == GroupRole::none) return;
  const bool creating = group->listeners > 0 || group->step == Step::create_to_send;
  if (trap == Trap::group_created && creating && group->request.pending()) return;
  if (trap == Trap::group_deleted && !group->record && !group->request.pending()) return;
  join(mgid, *group, now);
}

void Groups::advance(Instant now) {
  while (const auto mgid = due_.pop_due(now)) on_due(*mgid, now);
  while (const auto mgid = idle_checks_.pop_due(now)) check_idle(*mgid, now);
  while (const auto old = inherited_listens_.pop_due(now)) unlisten(old->first, now, old->second);
  if (!broadcast_confirmed_) return;
  check_membership(now);
  if (sa_.state() != SaState::answering) return;
  take_turn(vital_round_, now);
  take_turn(slow_round_, now);
}

// Rejoining the broadcast group would hide a lost membership from check_membership(). A group that
// we only solicit in is rejoined by each solicitation.
void Groups::add_to_round(const Gid& mgid, const Group& group) {
  remove_from_rounds(mgid);
  const GroupRole role = role_of(mgid, group);
  if (role == GroupRole::broadcast || role == GroupRole::solicitor) return;
  (group.listeners > 0 && is_vital(mgid) ? vital_round_ : slow_round_).members.insert(mgid);
}

void Groups::remove_from_rounds(const Gid& mgid) {
  vital_round_.members.erase(mgid);
  slow_round_.members.erase(mgid);
}

void Groups::take_turn(Round& round, Instant now) {
  if (now < round.next_turn || round.members.empty()) return;
  auto next = round.members.upper_bound(round.last);
  if (next == round.members.end()) next = round.members.begin();
  round.last = *next;
  round.next_turn = now + std::max(round.spacing, shortest_round / std::ssize(round.members));
  Group& group = groups_.at(round.last);
  if (!group.request.pending() && group.refusals == 0) join(round.last, group, now, true);
}

// An untrusted Get has its JoinState blanked, but it can still match on it, exactly.
void Groups::check_membership(Instant now) {
  if (now < next_membership_check_ || membership_check_.pending()) return;
  next_membership_check_ = now + membership_check_interval;
  membership_check_ = sa_.submit(
      Priority::broadcast_join,
      {.method = MadMethod::get,
       .mask = member_mask::mgid | member_mask::port_gid | member_mask::join_state,
       .record = McMemberRecord{.mgid = broadcast_, .join_state = broadcast_state_}},
      [this](const SaMessage& answer, Instant then) { on_membership_checked(answer.status, then); },
      now);
}

void Groups::on_membership_checked(MadStatus status, Instant now) {
  if (status == MadStatus::ok) {
    alarms_in_a_row_ = 0;
  } else if (status == MadStatus::no_records && ++alarms_in_a_row_ <= credible_alarms) {
    refresh(now);
    listener_.memberships_lost(now);
  } else if (Group& group = groups_.at(broadcast_); !group.request.pending()) {
    // This SA cannot answer the question, which is no reason to keep rejoining everything.
    join(broadcast_, group, now);
  }
}

void Groups::check_idle(const Gid& mgid, Instant now) {
  const bool used = find(mgid) != nullptr && listener_.group_was_used(mgid);
  Group* group = lookup(mgid);
  if (group == nullptr) return;
  if (group->listeners + group->routers > 0) {
    group->sends.reset();
  } else if (std::exchange(group->recently_wanted, false) || used) {
    idle_checks_.set(mgid, now + idle_interval);
  } else {
    withdraw(mgid, *group, now);
  }
}

Groups::Group* Groups::lookup(const Gid& mgid) {
  const auto found = groups_.find(mgid);
  return found == groups_.end() ? nullptr : &found->second;
}

const McMemberRecord* Groups::find(const Gid& mgid) const {
  const auto found = groups_.find(mgid);
  if (found == groups_.end()) return nullptr;
  const auto& record = found->second.record;
  return record ? &*record : nullptr;
}

GroupRole Groups::role_of(const Gid& mgid, const Group& group) const {
  if (mgid == broadcast_) return GroupRole::broadcast;
  if (group.listeners > 0) return GroupRole::listener;
  if (group.routers > 0) return GroupRole::router;
  if (!group.sends) return GroupRole::none;
  return group.sends == Purpose::data ? GroupRole::sender : GroupRole::solicitor;
}

GroupState Groups::state_of(const Gid& mgid, const Group& group) const {
  const bool asking = group.request.pending();
  if (role_of(mgid, group) == GroupRole::none || (asking && group.step == Step::leave)) {
    return GroupState::leaving;
  }
  if (group.record) {
    const bool doubted = asking || group.refusals > 0 || !broadcast_confirmed_;
    return doubted ? GroupState::rejoining : GroupState::joined;
  }
  if (group.refusals > 0) return GroupState::failed;
  if (asking) return GroupState::joining;
  return broadcast_confirmed_ ? GroupState::absent : GroupState::waiting;
}

bool Groups::is_leaving() const {
  return std::ranges::any_of(groups_, [](const auto& entry) {
    return entry.second.step == Step::leave && entry.second.request.pending();
  });
}

std::vector<std::pair<Gid, MadStatus>> Groups::refused() const {
  std::vector<std::pair<Gid, MadStatus>> rows;
  for (const auto& [mgid, group] : groups_) {
    if (group.refusals > 0) rows.emplace_back(mgid, group.refusal);
  }
  return rows;
}

SavedGroups Groups::save() const {
  SavedGroups saved{.created = {created_.begin(), created_.end()}};
  for (const auto& [mgid, group] : groups_) {
    if (!group.record) continue;
    std::optional<Membership> listens;
    if (group.receives) listens = group.listeners > 0 ? Membership::full : Membership::non_member;
    saved.joined.push_back({*group.record, group.own_bits, listens, group.sends});
  }
  return saved;
}

void Groups::inherit(const SavedGroups& saved, Instant now) {
  created_.insert(saved.created.begin(), saved.created.end());
  for (const SavedGroups::Joined& joined : saved.joined) adopt(joined, now);
}

std::vector<GroupInfo> Groups::list(const Gid& from, size_t most) const {
  std::vector<GroupInfo> rows;
  for (auto at = groups_.lower_bound(from); at != groups_.end() && rows.size() < most; ++at) {
    const auto& [mgid, group] = *at;
    rows.push_back({mgid, role_of(mgid, group), state_of(mgid, group), group.record,
                    group.refusals == 0 ? "" : explain_join_failure(group.refusal)});
    if (mgid == broadcast_ && broadcast_refusal_) {
      rows.back().last_failure = to_string(*broadcast_refusal_);
    }
  }
  return rows;
}

}  // namespace ipoib::fabric
