#include "linux/rule_store.hpp"

#include <algorithm>
#include <utility>

namespace ipoib::kernel {

void RuleStore::apply(const RuleReport& report) {
  has_changed_ = true;
  if (!report.gone) return void(rules_.emplace(report.rule.priority, report.rule));
  const auto [first, last] = rules_.equal_range(report.rule.priority);
  const auto same = std::ranges::find(first, last, report.rule, &Rules::value_type::second);
  if (same != last) rules_.erase(same);
}

void RuleStore::take_dump() {
  has_changed_ |= dumped_ != rules_;
  rules_ = std::exchange(dumped_, {});
  is_known_ = true;
}

std::optional<std::vector<ListedRule>> RuleStore::take_news() {
  if (!is_known_ || !std::exchange(has_changed_, false)) return std::nullopt;
  std::vector<ListedRule> all;
  all.reserve(rules_.size());
  for (const auto& [priority, rule] : rules_) all.push_back(rule);
  return all;
}

}  // namespace ipoib::kernel
