#include "protocol/services/querier.hpp"

namespace ipoib::services {
namespace {

using Type = GroupRecord::Type;

constexpr int robustness = 2;
constexpr Duration response_time = 10s;
// Shorter than RFC 3376's, so that streams resume soon after a restart.
constexpr Duration quick_response_time = 1s;
constexpr unsigned startup_query_count = 3;
constexpr Duration election_time = 1500ms;
constexpr Duration shortest_query_gap = 500ms;
constexpr Duration leave_time = robustness * quick_response_time + 500ms;

}  // namespace

void Querier::set_address(const std::optional<IpAddress>& own, Instant now) {
  if (own == own_) return;
  // If we are already the querier, a change of address must not interrupt forwarding.
  if (!own_ || rival_) forwards_from_ = now + election_time;
  if (std::exchange(was_elected_, false)) forwards_from_ = now;
  own_ = own;
  rival_.reset();
  next_query_ = now;
  startup_queries_ = startup_query_count;
}

SavedQuerier Querier::save(Instant now) const {
  SavedQuerier saved{.forwards = was_elected_ || forwards(now)};
  for (const auto& [channel, lapses] : channels_) {
    saved.memberships.push_back({channel.first, channel.second, lapses - now});
  }
  return saved;
}

void Querier::inherit(const SavedQuerier& saved, Instant now) {
  was_elected_ = saved.forwards;
  for (const auto& [group, source, left] : saved.memberships) {
    if (callbacks_.carries(group)) keep({group, source}, now + left);
  }
}

bool Querier::on_message(const MembershipMessage& message, Instant now) {
  if (message.query) on_query(message.source, *message.query, now);
  bool fitted = true;
  for (const GroupRecord& record : message.records) {
    if (callbacks_.carries(record.group)) fitted &= on_record(record, now);
  }
  return fitted;
}

// A snooping switch queries from the unspecified address, and takes no part in querier election.
void Querier::on_query(const IpAddress& from, const GroupQuery& query, Instant now) {
  if (!own_ || from.is_unspecified() || from == *own_) return;
  if (from < *own_) {
    if (rival_ && *rival_ < from) return;
    rival_ = from;
    interval_ = query.interval > 0s ? query.interval : own_interval;
    rival_lapses_ = now + robustness * interval_ + response_time / 2;
  } else if (!rival_) {
    // Query soon, so that the other router loses the election before it starts to forward.
    next_query_ = std::min(next_query_, last_query_ + shortest_query_gap);
  }
}

bool Querier::on_record(const GroupRecord& record, Instant now) {
  const IpAddress& group = record.group;
  if (record.type == Type::is_exclude || record.type == Type::to_exclude) {
    return is_source_specific(group) || refresh({group, IpAddress::any(group.family())}, now);
  }
  if (record.type == Type::to_include) {
    for (auto known = channels_.lower_bound({group, {}});
         known != channels_.end() && known->first.first == group; ++known) {
      if (std::ranges::count(record.sources, known->first.second) == 0) doubt(known->first, now);
    }
  }
  bool fitted = true;
  for (const IpAddress& source : record.sources) {
    if (record.type == Type::block) {
      doubt({group, source}, now);
    } else if (source.is_unicast()) {
      fitted &= refresh({group, source}, now);
    }
  }
  return fitted;
}

bool Querier::refresh(const Channel& channel, Instant now) {
  return keep(channel, now + robustness * interval_ + response_time);
}

bool Querier::keep(const Channel& channel, Instant lapses) {
  if (channels_.size() == most_channels && !channels_.contains(channel)) return false;
  lapses_.set(channel, lapses);
  if (channels_.insert_or_assign(channel, lapses).second) callbacks_.changed(channel, true);
  return true;
}

// A group-specific query is enough: the reports list every listener's sources.
void Querier::doubt(const Channel& channel, Instant now) {
  const auto known = channels_.find(channel);
  if (known == channels_.end() || known->second <= now + leave_time) return;
  known->second = now + leave_time;
  lapses_.set(channel, known->second);
  if (second_queries_.contains(channel.first)) return;
  ask(channel.first, quick_response_time);
  second_queries_.set(channel.first, now + quick_response_time);
}

void Querier::ask(const IpAddress& group, Duration patience) const {
  if (!own_ || rival_) return;
  callbacks_.send({.source = *own_, .query = GroupQuery{group, patience, own_interval}});
}

void Querier::advance(Instant now) {
  while (const auto channel = lapses_.pop_due(now)) {
    channels_.erase(*channel);
    callbacks_.changed(*channel, false);
  }
  while (const auto group = second_queries_.pop_due(now)) ask(*group, quick_response_time);
  if (rival_ && now >= rival_lapses_) {
    rival_.reset();
    forwards_from_ = now + election_time;
  }
  if (!own_ || rival_ || now < next_query_) return;
  const bool is_starting = startup_queries_ > 0;
  if (is_starting) --startup_queries_;
  ask(IpAddress::any(own_->family()), is_starting ? quick_response_time : response_time);
  interval_ = own_interval;
  last_query_ = now;
  next_query_ = now + (startup_queries_ > 0 ? quick_response_time : own_interval);
}

}  // namespace ipoib::services
