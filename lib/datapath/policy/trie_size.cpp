#include "datapath/policy/trie_size.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "config/config.hpp"

namespace ipoib::policy {
namespace {

// Walks the trie without making it. A node stands for the rules that a key can still match, and has
// a child for each run of values in which those stay the same.
class TrieCounter {
 public:
  TrieCounter(std::span<const AclRule> rules, const rte_acl_config& config, size_t limit)
      : limit_(limit), has_address_(rules.size()) {
    const auto fields = std::span(config.defs).first(config.num_fields);
    for (auto next = fields.begin(); next != fields.end();) {
      const uint8_t group = next->input_index;
      const size_t before = levels_.size();
      for (; next != fields.end() && next->input_index == group; ++next) add_levels(rules, *next);
      // rte_acl leaves out a group of fields that no rule asks anything of.
      if (std::ranges::all_of(std::span(levels_).subspan(before), &Level::is_unused)) {
        levels_.resize(before);
      }
    }
    chain_starts_.assign(rules.size(), levels_.size());
    std::vector<uint32_t> all(rules.size());
    std::iota(all.begin(), all.end(), 0);
    visit(0, std::move(all), 1);
  }

  size_t nodes() const { return visits_ > most_visits ? SIZE_MAX : nodes_; }

 private:
  // rte_acl_build() too visits each node once for each of its rules.
  static constexpr size_t most_visits = 10'000'000;

  // A byte, or a port.
  struct Level {
    bool is_port = false;
    bool is_address = false;
    bool is_unused = true;
    std::vector<config::PortRange> ranges;  // by rule

    uint16_t highest() const { return is_port ? UINT16_MAX : UINT8_MAX; }
    bool is_wildcard(uint32_t rule) const {
      return ranges[rule] == config::PortRange{0, highest()};
    }
  };

  static config::PortRange range_of(const rte_acl_field& field, const rte_acl_field_def& def,
                                    unsigned byte) {
    if (def.type == RTE_ACL_FIELD_TYPE_RANGE) return {field.value.u16, field.mask_range.u16};
    const uint64_t mask = def.type == RTE_ACL_FIELD_TYPE_MASK
                              ? ~uint64_t{0} << (32 - field.mask_range.u32)
                              : field.mask_range.u32;
    const unsigned shift = 8 * (def.size - 1 - byte);
    const auto first = uint8_t(field.value.u32 >> shift);
    return {first, uint8_t(first | ~(mask >> shift))};
  }

  void add_levels(std::span<const AclRule> rules, const rte_acl_field_def& def) {
    const bool is_port = def.type == RTE_ACL_FIELD_TYPE_RANGE;
    for (unsigned byte = 0; byte < (is_port ? 1U : def.size); ++byte) {
      Level& level = levels_.emplace_back(Level{is_port, def.type == RTE_ACL_FIELD_TYPE_MASK});
      for (uint32_t rule = 0; rule < rules.size(); ++rule) {
        level.ranges.push_back(range_of(rules[rule].field[def.field_index], def, byte));
        if (level.is_wildcard(rule)) continue;
        level.is_unused = false;
        if (level.is_address) has_address_[rule] = true;
      }
    }
  }

  bool is_over() const { return nodes_ > limit_ || visits_ > most_visits; }

  // A rule that is alone needs only its own chain of nodes, which all such paths share.
  void count_chain(size_t depth, uint32_t rule) {
    size_t& start = chain_starts_[rule];
    for (; depth < start; --start) nodes_ += levels_[start - 1].is_port ? 2 : 1;
  }

  // Rules without addresses are merged first, so what lies beside all the others is shared too.
  bool is_counted(size_t depth, const std::vector<uint32_t>& rules) {
    if (depth == 0 || !levels_[depth - 1].is_address ||
        std::ranges::any_of(rules, [this](uint32_t rule) { return has_address_[rule]; })) {
      return false;
    }
    return !shared_.emplace(depth, protocol_).second;
  }

  void visit(size_t depth, std::vector<uint32_t> rules, size_t copies) {
    visits_ += copies * rules.size();
    if (rules.size() == 1) return count_chain(depth, rules[0]);
    if (depth == levels_.size() || is_counted(depth, rules)) return;
    const Level& level = levels_[depth];
    nodes_ += copies;
    const auto first_of = [&](uint32_t rule) { return level.ranges[rule].first; };
    if (!std::ranges::is_sorted(rules, {}, first_of)) std::ranges::sort(rules, {}, first_of);
    const auto wildcards = size_t(
        std::ranges::count_if(rules, [&](uint32_t rule) { return level.is_wildcard(rule); }));

    std::vector<uint32_t> matching;
    bool has_seen_wildcards = false;
    auto next = rules.begin();
    for (unsigned first = 0, last = 0; first <= level.highest() && !is_over(); first = last + 1) {
      std::erase_if(matching, [&](uint32_t rule) { return level.ranges[rule].last < first; });
      for (; next != rules.end() && first_of(*next) == first; ++next) matching.push_back(*next);
      last = next != rules.end() ? first_of(*next) - 1 : level.highest();
      for (const uint32_t rule : matching) last = std::min<unsigned>(last, level.ranges[rule].last);
      if (matching.empty()) continue;
      if (!level.is_address && depth == 0) protocol_ = first;
      if (level.is_port) {
        // A run of ports has up to three paths through its two bytes.
        const size_t paths = first >> 8 == last >> 8
                                 ? 1
                                 : 1 + size_t((first & 255) != 0) + size_t((last & 255) != 255);
        nodes_ += copies * paths;
        visit(depth + 1, matching, copies * paths);
      } else if (matching.size() > wildcards || !std::exchange(has_seen_wildcards, true)) {
        visit(depth + 1, matching, copies);
      }
    }
  }

  size_t limit_;
  std::vector<Level> levels_;
  std::vector<size_t> chain_starts_;  // by rule: the depth from which its chain is counted
  std::vector<bool> has_address_;
  unsigned protocol_ = 0;  // on the path that is being walked
  std::set<std::pair<size_t, unsigned>> shared_;
  size_t nodes_ = 0;
  size_t visits_ = 0;
};

}  // namespace

size_t count_trie_nodes(std::span<const AclRule> rules, const rte_acl_config& config,
                        size_t limit) {
  // When one rule adds more than this, rte_acl starts another trie.
  constexpr size_t most_nodes_of_a_rule = 2048;
  const size_t most = most_nodes_of_a_rule * rules.size();
  if (most <= limit / 16) return most;  // not worth counting
  return std::min(most, TrieCounter(rules, config, std::min(limit, most)).nodes());
}

}  // namespace ipoib::policy
