#include "datapath/policy/rule_set.hpp"

#include <algorithm>
#include <functional>

#include "base/error.hpp"

namespace ipoib::policy {
namespace {

using config::Match;

static_assert(config::max_interfaces < absent_side);

// The first list after 0 in which the rule overlaps nothing.
size_t list_for(const config::Rule& rule, const Ranges& ranges,
                std::vector<std::vector<Ranges>>& lists) {
  const auto clashes = [&](const Ranges& other) { return ranges.overlaps(other); };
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

RuleSet::RuleSet(std::vector<config::Rule> rules, size_t most_trie_nodes)
    : RuleSet(std::move(rules), WithoutClassifiers{}) {
  for (const Family family : {Family::ipv4, Family::ipv6}) {
    Version& version = versions_[size_t(family)];
    version.classifier = std::make_unique<Classifier>(
        family, version.entries, std::bind_front(&RuleSet::side_of, this), most_trie_nodes);
  }
}

void RuleSet::check(std::vector<config::Rule> rules) {
  const RuleSet checked(std::move(rules), WithoutClassifiers{});
}

RuleSet::RuleSet(std::vector<config::Rule> rules, WithoutClassifiers /*tag*/)
    : rules_(std::move(rules)), patterns_(rules_) {
  sides_.emplace(Match::host, host_side);
  for (const config::Rule& rule : rules_) {
    actions_.push_back(rule.action);
    const bool is_limit = rule.action == config::Action::limit;
    limits_.push_back(is_limit ? std::make_unique<RateLimit>(rule.rate) : nullptr);
    for (const std::string& name : rule.match.in) sides_.emplace(name, sides_.size());
    for (const std::string& name : rule.match.out) sides_.emplace(name, sides_.size());
  }
  versions_ = {group(Family::ipv4), group(Family::ipv6)};
}

Side RuleSet::side_of(const std::string& interface) const {
  const auto found = sides_.find(interface);
  return found == sides_.end() ? unnamed_side : found->second;
}

RuleSet::Version RuleSet::group(Family family) const {
  Version version{.groups = {Group{}}, .group_of = std::vector<uint32_t>(rules_.size())};
  std::vector<std::vector<Ranges>> lists(1);
  std::map<Match, uint32_t> group_by_match;
  for (uint32_t index = 0; index < rules_.size(); ++index) {
    const config::Rule& rule = rules_[index];
    if (!rule.match.covers(family)) continue;
    if (rule.action != config::Action::count && rule.payloads.empty()) {
      version.entries[0].push_back({&rule.match, index + 1});
      continue;
    }
    const auto [found, is_new] = group_by_match.emplace(rule.match, version.groups.size());
    if (is_new) {
      Ranges ranges(rule.match, family, std::bind_front(&RuleSet::side_of, this));
      const size_t list = list_for(rule, ranges, lists);
      lists[list].push_back(std::move(ranges));
      version.entries.resize(lists.size());
      version.entries[list].push_back({&rule.match, found->second});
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
  return version;
}

}  // namespace ipoib::policy
