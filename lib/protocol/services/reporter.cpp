#include "protocol/services/reporter.hpp"

namespace ipoib::services {
namespace {

using Type = GroupRecord::Type;

constexpr unsigned report_repeats = 2;
constexpr Duration repeat_interval = 1s;
constexpr Duration old_querier_memory = 260s;
// Groups and sources together: as many as fit in IPv6's minimum MTU.
constexpr size_t addresses_per_report = 56;
constexpr size_t groups_per_step = 64;

}  // namespace

void Reporter::set_address(const std::optional<IpAddress>& own, Instant now) {
  if (std::exchange(own_, own) == own) return;
  for (const auto& [group, sources] : groups_) announce(group, now);
}

void Reporter::change(const Channel& channel, bool wanted, Instant now) {
  const auto& [group, source] = channel;
  auto& sources = groups_[group];
  if (wanted ? ++sources[source] > 1 : --sources.at(source) > 0) return;
  if (!wanted) sources.erase(source);
  if (sources.empty()) groups_.erase(group);
  announce(group, now);
}

void Reporter::announce(const IpAddress& group, Instant now) {
  schedule(group, now);
  pending_.at(group).changes = report_repeats;
}

void Reporter::schedule(const IpAddress& group, Instant due) {
  Pending& pending = pending_.try_emplace(group, Pending{due}).first->second;
  pending.due = std::min(pending.due, due);
  agenda_.set(group, pending.due);
}

void Reporter::on_message(const MembershipMessage& message, Instant now) {
  if (!message.query) return;
  if (message.version < 3) {
    old_version_ = message.version;
    old_querier_lapses_ = now + old_querier_memory;
  }
  const GroupQuery& query = *message.query;
  const Instant due = now + random_.between(0s, query.response_time / 2);
  if (groups_.contains(query.group)) schedule(query.group, due);
  if (!query.group.is_unspecified()) return;
  for (const auto& [group, sources] : groups_) schedule(group, due);
}

void Reporter::advance(Instant now) {
  std::vector<GroupRecord> records;
  for (size_t i = 0; i < groups_per_step; ++i) {
    const auto group = agenda_.pop_due(now);
    if (!group) break;
    const unsigned changes = pending_.at(*group).changes;
    pending_.erase(*group);
    describe(*group, changes > 0, records);
    if (changes <= 1) continue;
    schedule(*group, now + repeat_interval);
    pending_.at(*group).changes = changes - 1;
  }
  send(std::move(records), now);
}

// A state-change report gives the whole new state, so it does not depend on the router's old one.
void Reporter::describe(const IpAddress& group, bool is_change,
                        std::vector<GroupRecord>& records) const {
  const auto found = groups_.find(group);
  if (found == groups_.end()) return records.push_back({Type::to_include, group});
  if (found->second.contains(IpAddress::any(group.family()))) {
    return records.push_back({is_change ? Type::to_exclude : Type::is_exclude, group});
  }
  records.push_back({is_change ? Type::to_include : Type::is_include, group});
  for (const auto& [source, links] : found->second) {
    if (records.back().sources.size() + 1 == addresses_per_report) {
      records.push_back({is_change ? Type::allow : Type::is_include, group});
    }
    records.back().sources.push_back(source);
  }
}

void Reporter::send(std::vector<GroupRecord> records, Instant now) const {
  if (!own_) return;
  const bool is_old = now < old_querier_lapses_;
  MembershipMessage report{.source = *own_, .version = is_old ? old_version_ : uint8_t{3}};
  size_t addresses = 0;
  for (GroupRecord& record : records) {
    const size_t more = record.sources.size() + 1;
    if (addresses > 0 && (is_old || addresses + more > addresses_per_report)) {
      send_(report);
      report.records.clear();
      addresses = 0;
    }
    addresses += more;
    report.records.push_back(std::move(record));
  }
  if (addresses > 0) send_(report);
}

}  // namespace ipoib::services
