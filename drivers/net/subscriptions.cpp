#include "net/subscriptions.hpp"

#include "protocol/wire/nd.hpp"

namespace ipoib::net {
namespace {

// Link-local and solicited-node groups need no report. An MGID has no IPv6 scope.
std::optional<IpAddress> obvious_group(const MacAddress& mac) {
  IpAddress ipv6 = all_nodes;
  std::ranges::copy(Bytes(mac.bytes).last(4), ipv6.bytes.end() - 4);
  if (ipv6.bytes[12] == 0xff) ipv6 = solicited_node(ipv6);
  for (const IpAddress& group : {IpAddress::v4(0xe0000000 | mac.bytes[5]), ipv6}) {
    if (MacAddress::of_group(group) == mac) return group;
  }
  return std::nullopt;
}

bool is_solicited_node_group(const std::optional<IpAddress>& group) {
  return group && *group == solicited_node(*group);
}

}  // namespace

void Subscriptions::set_list(std::vector<MacAddress> macs) {
  std::ranges::sort(macs);
  const std::lock_guard hold(mutex_);
  macs_ = std::move(macs);
  ++changes_;
}

void Subscriptions::set_hears_all(bool hears_all) {
  const std::lock_guard hold(mutex_);
  hears_all_ = hears_all;
  ++changes_;
}

// RFC 3376 section 4.2.12. InfiniBand filters no sources: they only say when the last has gone.
void Subscriptions::apply(const GroupRecord& record, Interest& interest) {
  using Type = GroupRecord::Type;
  if (record.type != Type::allow && record.type != Type::block) {
    interest = {.any_source = record.type == Type::is_exclude || record.type == Type::to_exclude};
  }
  for (const IpAddress& source : record.sources) {
    if (record.type == Type::block) {
      interest.sources.erase(source);
    } else if (interest.sources.size() == most_sources) {
      interest.any_source = true;
    } else {
      interest.sources.insert(source);
    }
  }
}

bool Subscriptions::on_report(const MembershipMessage& report) {
  const std::lock_guard hold(mutex_);
  bool had_room = true;
  for (const GroupRecord& record : report.records) {
    if (!record.group.is_multicast()) continue;
    const auto [entry, is_new] = reported_.try_emplace(record.group);
    apply(record, entry->second);
    const bool is_wanted = entry->second.any_source || !entry->second.sources.empty();
    const bool fits = reported_.size() <= most_reported_groups;
    had_room &= fits || !is_wanted;
    if (!is_wanted || !fits) reported_.erase(entry);
    if (is_new == (is_wanted && fits)) ++changes_;
  }
  return had_room;
}

Subscriptions::Wanted Subscriptions::wanted() const {
  const std::lock_guard hold(mutex_);
  Wanted wanted{{all_hosts(Family::ipv4), all_hosts(Family::ipv6)},
                {.solicitations = hears_all_, .routable = hears_all_, .local = hears_all_}};
  for (const auto& [group, interest] : reported_) wanted.joined.insert(group);
  for (const MacAddress& mac : macs_) {
    const std::optional<IpAddress> group = obvious_group(mac);
    if (group) wanted.joined.insert(*group);
    // AllMulticast keeps the SA busy, which a list of only these should not cause.
    if (!is_solicited_node_group(group)) wanted.overheard.macs.push_back(mac);
  }
  return wanted;
}

}  // namespace ipoib::net
