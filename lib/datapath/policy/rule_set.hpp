#pragma once

#include <map>
#include <memory>
#include <vector>

#include "datapath/policy/classifier.hpp"
#include "datapath/policy/patterns.hpp"
#include "datapath/policy/rate_limit.hpp"

namespace ipoib::policy {

// Rules, compiled once for all workers.
//
// rte_acl finds only the first match of a list, but a rule that counts, or whose payload is
// missing, lets the packet go on. So list 0 has just the rules that headers alone make final. The
// others are grouped by what they ask of headers, and the groups are dealt into further lists so
// that no two in a list overlap. A packet's match in each list then tells all that it matches.
class RuleSet : Pinned {
 public:
  static constexpr uint32_t no_rule = UINT32_MAX;

  // The rules of a group, by index.
  struct Group {
    std::vector<uint32_t> counters;  // that have no payload, in order
    uint32_t first_with_payload = no_rule;
    uint32_t list = 0;
  };

  // For one IP version. In list 0 a value is a rule's index plus 1, and elsewhere a group's.
  struct Version {
    std::vector<Group> groups;       // from 1
    std::vector<uint32_t> group_of;  // each rule; 0 for none
    std::vector<Classifier::List> entries = std::vector<Classifier::List>(1);  // of each list
    size_t lists = 1;
    std::unique_ptr<Classifier> classifier;
  };

  // Throws Error, with cause and remedy.
  explicit RuleSet(std::vector<config::Rule> rules,
                   size_t most_trie_nodes = Classifier::most_trie_nodes);
  // Throws as that would, but needs no EAL.
  static void check(std::vector<config::Rule> rules);

  const std::vector<config::Rule>& rules() const noexcept { return rules_; }
  const Version& of(Family family) const noexcept { return versions_[size_t(family)]; }
  const Patterns& patterns() const noexcept { return patterns_; }
  config::Action action_of(uint32_t rule) const noexcept { return actions_[rule]; }
  RateLimit& limit_of(uint32_t rule) const noexcept { return *limits_[rule]; }
  Side side_of(const std::string& interface) const;

 private:
  struct WithoutClassifiers {};

  RuleSet(std::vector<config::Rule> rules, WithoutClassifiers);
  Version group(Family family) const;

  std::vector<config::Rule> rules_;
  std::vector<config::Action> actions_;  // apart, to stay in the cache
  std::vector<std::unique_ptr<RateLimit>> limits_;
  std::map<std::string, Side> sides_;
  Patterns patterns_;
  std::array<Version, 2> versions_;
};

}  // namespace ipoib::policy
