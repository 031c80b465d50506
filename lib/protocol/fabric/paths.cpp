#include "protocol/fabric/paths.hpp"

#include <algorithm>
#include <iterator>

namespace ipoib::fabric {
namespace {

constexpr Duration first_query_retry = 250ms;
constexpr Duration longest_query_retry = 3s;
constexpr Duration suspicion_interval = 1s;
constexpr Duration refresh_spacing = 1ms;
constexpr uint32_t refusals_to_lose_path = 4;

bool is_usable(const PathRecord& record) {
  return record.dlid != Lid{} && record.dlid < first_multicast_lid &&
         mtu_bytes(record.mtu.code) != 0;
}

}  // namespace

std::string_view to_string(PathState state) {
  switch (state) {
    case PathState::resolving: return "resolving";
    case PathState::ready: return "ready";
    case PathState::checking: return "checking";
    case PathState::failed: return "failed";
  }
  return "unknown";
}

Paths::Paths(SaClient& sa, Pkey pkey, Listener& listener, uint64_t seed)
    : sa_(sa), pkey_(pkey.as_full_member()), listener_(listener), random_(seed) {}

bool Paths::acquire(const Gid& gid, Instant now) {
  if (paths_.size() >= capacity && !paths_.contains(gid)) return false;
  Path& path = paths_[gid];
  if (path.users++ > 0) return true;
  if (const PathRecord* record = find_inherited(gid)) {
    path.record = *record;
    next_inherited_check_ = std::max(next_inherited_check_ + refresh_spacing, now);
    due_.set(gid, next_inherited_check_);
  } else {
    path.urgent = true;
    ask(gid, path, now);
  }
  return true;
}

const PathRecord* Paths::find_inherited(const Gid& gid) const {
  const auto found = std::ranges::lower_bound(inherited_, gid, {}, &PathRecord::dgid);
  return found != inherited_.end() && found->dgid == gid && is_usable(*found) ? &*found : nullptr;
}

std::vector<PathRecord> Paths::save() const {
  std::vector<PathRecord> own;
  own.reserve(paths_.size());
  for (const auto& [gid, path] : paths_) {
    if (path.record) own.push_back(*path.record);
  }
  if (inherited_.empty()) return own;
  std::vector<PathRecord> all;
  std::ranges::set_union(own, inherited_, std::back_inserter(all), {}, &PathRecord::dgid,
                         &PathRecord::dgid);
  return all;
}

void Paths::release(const Gid& gid) {
  const auto found = paths_.find(gid);
  if (found == paths_.end() || --found->second.users > 0) return;
  due_.cancel(gid);
  paths_.erase(found);
}

const PathRecord* Paths::find(const Gid& gid) const {
  const auto found = paths_.find(gid);
  if (found == paths_.end()) return nullptr;
  const auto& record = found->second.record;
  return record ? &*record : nullptr;
}

std::optional<PathState> Paths::state(const Gid& gid) const {
  const auto found = paths_.find(gid);
  if (found == paths_.end()) return std::nullopt;
  return state_of(gid, found->second);
}

PathState Paths::state_of(const Gid& gid, const Path& path) const {
  if (!path.record) return path.refusals > 0 ? PathState::failed : PathState::resolving;
  return path.query.pending() || due_.contains(gid) ? PathState::checking : PathState::ready;
}

void Paths::refresh_all(Instant now) {
  Instant turn = now;
  for (auto& [gid, path] : paths_) {
    if (path.record) path.refusals = 0;  // a new SM gets the full grace period
    if (path.query.was_sent()) path.query = {};
    if (path.query.pending()) continue;
    path.ask_again = false;
    due_.set(gid, path.urgent ? now : turn);
    turn += refresh_spacing;
  }
}

void Paths::suspect(const Gid& gid, Instant now) {
  const auto found = paths_.find(gid);
  if (found == paths_.end()) return;
  Path& path = found->second;
  if (path.urgent && path.query.pending()) {
    // Starting afresh each time would never get an answer from a slow SA.
    path.ask_again = path.query.was_sent();
    return;
  }
  path.query = {};
  ask_soon(gid, path, now);
}

void Paths::ask_soon(const Gid& gid, Path& path, Instant now) {
  path.urgent = true;
  if (now < path.next_suspicion) {
    due_.set(gid, path.next_suspicion);
  } else {
    ask(gid, path, now);
  }
}

void Paths::advance(Instant now) {
  while (const auto gid = due_.pop_due(now)) ask(*gid, paths_.at(*gid), now);
}

void Paths::ask(const Gid& gid, Path& path, Instant now) {
  const SaMessage query{
      .method = MadMethod::get,
      .mask = path_mask::query,
      .record =
          PathRecord{.dgid = gid, .traffic_class = traffic_class_, .path_count = 1, .pkey = pkey_}};
  if (path.urgent && (path.record || path.refusals > 0)) {
    path.next_suspicion = now + suspicion_interval;
  }
  due_.cancel(gid);
  path.query = sa_.submit(
      path.urgent ? Priority::path : Priority::background, query,
      [this, gid](const SaMessage& answer, Instant then) { on_answer(gid, answer, then); }, now);
  if (!path.query.pending()) due_.set(gid, now + longest_query_retry);
}

void Paths::on_answer(const Gid& gid, const SaMessage& answer, Instant now) {
  Path& path = paths_.at(gid);
  path.urgent = std::exchange(path.ask_again, false);
  if (path.urgent) due_.set(gid, std::max(now, path.next_suspicion));

  const auto& record = std::get<PathRecord>(answer.record);
  if (answer.status != MadStatus::ok) {
    on_refusal(gid, path, answer.status, now);
  } else if (!is_usable(record)) {
    on_refusal(gid, path, MadStatus::invalid_field, now);
  } else {
    path.refusal = MadStatus::ok;
    path.refusals = 0;
    if (std::exchange(path.record, record) != record) listener_.path_ready(gid, record, now);
  }
}

void Paths::on_refusal(const Gid& gid, Path& path, MadStatus status, Instant now) {
  if (path.refusals++ == 0) path.refused_since = now;
  if (!path.urgent) {
    due_.set(gid, now + random_.back_off(path.refusals, first_query_retry, longest_query_retry));
  }
  const bool new_cause = std::exchange(path.refusal, status) != status;
  const bool lost = path.record && status != MadStatus::no_resources &&
                    path.refusals >= refusals_to_lose_path && now - path.refused_since >= grace;
  if (lost) path.record.reset();
  if (lost || (new_cause && !path.record)) {
    listener_.path_failed(gid, explain_path_failure(status), now);
  }
}

PathInfo Paths::info_of(const Gid& gid, const Path& path) const {
  return {gid, state_of(gid, path), path.record, path.users,
          path.refusal == MadStatus::ok ? "" : explain_path_failure(path.refusal)};
}

std::vector<PathInfo> Paths::list(const Gid& from, size_t most) const {
  std::vector<PathInfo> rows;
  for (auto at = paths_.lower_bound(from); at != paths_.end() && rows.size() < most; ++at) {
    rows.push_back(info_of(at->first, at->second));
  }
  return rows;
}

std::vector<PathInfo> Paths::list_missing() const {
  std::vector<PathInfo> rows;
  for (const auto& [gid, path] : paths_) {
    if (!path.record) rows.push_back(info_of(gid, path));
  }
  return rows;
}

}  // namespace ipoib::fabric
