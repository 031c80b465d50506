#include "protocol/fabric/group_scanner.hpp"

#include "protocol/wire/nd.hpp"

namespace ipoib::fabric {
namespace {

constexpr Duration question_interval = 10ms;
constexpr uint16_t last_mlid = uint16_t(permissive_lid) - 1;
constexpr uint8_t ipv6_signature = 0x60;

bool is_solicited_node(const Gid& mgid) {
  return mgid.bytes[2] == ipv6_signature && load<uint16_t>(&mgid.bytes[6]) == 0 &&
         uint64_t(mgid.guid()) >> 24 == 0x1ff;
}

}  // namespace

// An MGID hides the scope of an IPv6 group, so any of those may be routable.
bool GroupScanner::is_wanted(const Gid& mgid) const {
  const Gid& broadcast = groups_.broadcast_mgid();
  const IpAddress ipv6{mgid.bytes};
  const IpAddress ipv4 = IpAddress::v4(0xe0000000 | ipv6.to_v4());
  const bool is_ipv6 = mgid == multicast_mgid(ipv6, broadcast);
  if (!is_ipv6 && mgid != multicast_mgid(ipv4, broadcast)) return false;
  if (std::ranges::binary_search(wanted_.macs, MacAddress::of_group(is_ipv6 ? ipv6 : ipv4))) {
    return true;
  }
  if (is_ipv6) return is_solicited_node(mgid) ? wanted_.solicitations : wanted_.routable;
  return ipv4.to_v4() > 0xe00000ff ? wanted_.routable : wanted_.local;
}

void GroupScanner::want(const AllMulticast& wanted, Instant now) {
  if (wanted_ == wanted) return;
  wanted_ = wanted;
  remove_if([this](const Gid& mgid, bool) { return !is_wanted(mgid); }, now);
  question_ = {};
  mlid_ = first_mlid;
  gap_ = 0;
  sweep_soon();
}

void GroupScanner::on_trap(Trap trap, const Gid& mgid, Instant now) {
  if (trap == Trap::group_created) add(mgid, now);
  if (trap == Trap::group_deleted) remove(mgid, now);
}

void GroupScanner::inherit(const SavedGroups& saved, Instant now) {
  for (const SavedGroups::Joined& joined : saved.joined) {
    if (joined.listens) add(joined.record.mgid, now);
  }
  new_solicited_.clear();
}

void GroupScanner::add(const Gid& mgid, Instant now) {
  if (!is_wanted(mgid)) return;
  size_t& count = counts_.at(size_t(is_solicited_node(mgid)));
  if (count == most_groups && !seen_.contains(mgid)) return;
  if (!seen_.insert_or_assign(mgid, true).second) return;
  ++count;
  groups_.listen(mgid, now, Membership::non_member);
  if (is_solicited_node(mgid)) new_solicited_.push_back(solicited_node(IpAddress{mgid.bytes}));
}

void GroupScanner::remove(const Gid& mgid, Instant now) {
  if (seen_.erase(mgid) == 0) return;
  --counts_.at(size_t(is_solicited_node(mgid)));
  groups_.unlisten(mgid, now, Membership::non_member);
}

void GroupScanner::remove_if(const std::function<bool(const Gid&, bool)>& is_gone, Instant now) {
  for (const auto& [mgid, seen] : std::map(seen_)) {
    if (is_gone(mgid, seen)) remove(mgid, now);
  }
}

void GroupScanner::advance(Instant now) {
  if (wanted_ == AllMulticast{} || question_.pending() || now < next_question_ ||
      groups_.broadcast() == nullptr) {
    return;
  }
  next_question_ = now + question_interval;
  question_ = sa_.submit(
      Priority::background,
      {.mask = member_mask::mlid, .record = McMemberRecord{.mlid = Lid{mlid_}}},
      [this](const SaMessage& answer, Instant then) { on_answer(answer, then); }, now);
}

void GroupScanner::on_answer(const SaMessage& answer, Instant now) {
  if (answer.status == MadStatus::unsupported_attribute) return;  // unanswered: ask again
  ++gap_;
  if (answer.status == MadStatus::ok) {
    const Gid& mgid = std::get<McMemberRecord>(answer.record).mgid;
    // It may have been deleted and made anew, without us.
    if (seen_.contains(mgid)) groups_.on_trap(Trap::group_created, mgid, now);
    add(mgid, now);
    gap_ = 0;
  }
  if (mlid_++ < last_mlid && gap_ < longest_gap) return;
  // A sweep cannot see groups that share a LID, so those stay while we can join them.
  remove_if([this](const Gid& mgid, bool seen) { return !seen && groups_.find(mgid) == nullptr; },
            now);
  for (auto& [mgid, seen] : seen_) seen = false;
  mlid_ = first_mlid;
  gap_ = 0;
  next_question_ = now + sweep_interval;
}

}  // namespace ipoib::fabric
