#pragma once

#include <map>
#include <optional>
#include <vector>

#include "linux/listed_rule.hpp"

namespace ipoib::kernel {

// A copy of the kernel's `ip rule`s, of both families. It does no I/O.
class RuleStore {
 public:
  void apply(const RuleReport& report);

  // Rules have no key, so a complete dump replaces them all.
  void begin_dump() { dumped_.clear(); }
  void add_dumped(const ListedRule& rule) { dumped_.emplace(rule.priority, rule); }
  void take_dump();

  // In the kernel's order. Nothing unless they have changed since the last call.
  std::optional<std::vector<ListedRule>> take_news();

 private:
  // By priority, and then by age.
  using Rules = std::multimap<uint32_t, ListedRule>;

  Rules rules_;
  Rules dumped_;
  bool is_known_ = false;  // from the first complete dump on
  bool has_changed_ = true;
};

}  // namespace ipoib::kernel
