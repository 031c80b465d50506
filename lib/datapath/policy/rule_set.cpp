#include "datapath/policy/rule_set.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace ipoib::policy {
namespace {

using config::Match;

static_assert(config::max_interfaces < absent_side);

template <typename T>
bool any_pair(const std::vector<T>& some, const std::vector<T>& others, const auto& meet) {
  return some.empty() || others.empty() ||
         std::ranges::find_first_of(some, others, meet) != some.end();
}

// It may err towards yes.
bool overlap(const Match& a, const Match& b) {
  const auto nest = [](const IpPrefix& one, const IpPrefix& other) {
    return one.contains(other.address) || other.contains(one.address);
  };
  const auto touch = [](config::PortRange one, config::PortRange other) {
    return one.first <= other.last && other.first <= one.last;
  };
  const std::equal_to<> equal;
  return any_pair(a.protocols, b.protocols, equal) && any_pair(a.ports, b.ports, touch) &&
         any_pair(a.source_ports, b.source_ports, touch) && any_pair(a.from, b.from, nest) &&
         any_pair(a.to, b.to, nest) && any_pair(a.in, b.in, equal) && any_pair(a.out, b.out, equal);
}

// The first list after 0 in which the rule overlaps nothing.
size_t list_for(const config::Rule& rule, std::vector<Classifier::List>& lists) {
  const auto clashes = [&](const Classifier::Entry& other) {
    return overlap(rule.match, *other.match);
  };
  for (size_t list = 1; list < lists.size(); ++list) {
    if (std::ranges::none_of(lists[list], clashes)) return list;
  }
  if (lists.size() == Classifier::most_lists) {
    throw Error(
        "rule '{}' on line {} overlaps {} others that count or have a payload, each with "
        "different header fields: give more of them the same fields",
        rule.name, rule.line, Classifier::most_lists - 1);
  }
  lists.emplace_back();
  return lists.size() - 1;
}

}  // namespace

RuleSet::RuleSet(std::vector<config::Rule> rules) : rules_(std::move(rules)), patterns_(rules_) {
  sides_.emplace(Match::host, host_side);
  for (const config::Rule& rule : rules_) {
    actions_.push_back(rule.action);
    const bool is_limit = rule.action == config::Action::limit;
    limits_.push_back(is_limit ? std::make_unique<RateLimit>(rule.rate) : nullptr);
    for (const std::string& name : rule.match.in) sides_.emplace(name, sides_.size());
    for (const std::string& name : rule.match.out) sides_.emplace(name, sides_.size());
  }
  versions_ = {compile(Family::ipv4), compile(Family::ipv6)};
}

Side RuleSet::side_of(const std::string& interface) const {
  const auto found = sides_.find(interface);
  return found == sides_.end() ? unnamed_side : found->second;
}

RuleSet::Version RuleSet::compile(Family family) const {
  Version version{.groups = {Group{}}, .group_of = std::vector<uint32_t>(rules_.size())};
  std::vector<Classifier::List> lists(1);
  std::map<Match, uint32_t> group_by_match;
  for (uint32_t index = 0; index < rules_.size(); ++index) {
    const config::Rule& rule = rules_[index];
    if (!rule.match.covers(family)) continue;
    if (rule.action != config::Action::count && rule.payloads.empty()) {
      lists[0].push_back({&rule.match, index + 1});
      continue;
    }
    const auto [found, is_new] = group_by_match.emplace(rule.match, version.groups.size());
    if (is_new) {
      const size_t list = list_for(rule, lists);
      lists[list].push_back({&rule.match, found->second});
      version.groups.push_back({.list = uint32_t(list)});
    }
    Group& group = version.groups[found->second];
    version.group_of[index] = found->second;
    if (rule.payloads.empty()) {
      group.counters.push_back(index);
    } else {
      group.first_with_payload = std::min(group.first_with_payload, index);
    }
  }
  version.lists = lists.size();
  version.classifier = std::make_unique<Classifier>(
      family, lists, [this](const std::string& name) { return side_of(name); });
  return version;
}

}  // namespace ipoib::policy
