#include "datapath/policy/rule_matcher.hpp"

namespace ipoib::policy {

using config::Action;

static_assert(burst_capacity <= Classifier::most_keys);
static_assert(config::max_rule_name < sizeof(TraceRecord::Step::name));

RuleMatcher::RuleMatcher(const RuleSet& rules)
    : rules_(rules),
      scanner_(rules.patterns()),
      tallies_(rules.rules().size()),
      caches_(*rules.of(Family::ipv4).classifier, *rules.of(Family::ipv6).classifier) {}

PacketMask RuleMatcher::apply(PacketBurst& burst, PacketMask chosen, Outcome& outcome) noexcept {
  trace_ = outcome.trace;
  is_trial_ = outcome.is_trial;
  now_.reset();
  const PacketMask ipv4 = where(burst.kinds, kind_ipv4, kind_protocol_mask) & chosen;
  return (ipv4 != 0 ? match_all<Family::ipv4>(burst, ipv4, outcome) : 0) |
         (ipv4 != chosen ? match_all<Family::ipv6>(burst, chosen ^ ipv4, outcome) : 0);
}

template <Family IpVersion>
PacketMask RuleMatcher::match_all(const PacketBurst& burst, PacketMask chosen,
                                  Outcome& outcome) noexcept {
  PacketMask refused = 0;
  const auto refuse = [&](size_t i, Drop reason) {
    refused |= only_packet(i);
    outcome.reasons[i] = reason;
  };
  const bool has_rules = !tallies_.empty();
  PerPacket<uint32_t> payload_starts;
  size_t count = 0;
  for (const size_t i : Indices{chosen}) {
    Key& key = keys_[count];
    const Side in = key.in = sides_[link_exit(burst.ins[i])];
    const Side out = key.out = sides_[exit_of(burst, i)];
    if (in == absent_side || out == absent_side) [[unlikely]] {
      refuse(i, Drop::interface_down);
    } else if (has_rules) {
      payload_starts[i] = reader_->read<IpVersion>(burst, i, key);
      if (payload_starts[i] != 0) [[likely]] {
        ++count;
      } else {
        refuse(i, Drop::hidden_headers);
      }
    }
  }
  if (count == 0) return refused;

  const RuleSet::Version& version = rules_.of(IpVersion);
  std::get<FlowCache<IpVersion>>(caches_).classify({keys_.data(), count}, results_);
  size_t next_key = 0;
  for (const size_t i : Indices{chosen ^ refused}) {
    const size_t key = next_key++;
    uint32_t rule = results_.at(key, 0) - 1;  // no match wraps round to no_rule
    if (version.lists > 1) {
      rule = look_past_headers(version, key, burst.mbuf(i), payload_starts[i], rule);
    }
    if (rule == RuleSet::no_rule) continue;
    hit(rule, burst.lengths[i]);
    const Action action = rules_.action_of(rule);
    if (action == Action::drop) {
      refuse(i, Drop::rule);
    } else if (action == Action::limit && !is_within_rate(rule, burst.lengths[i])) {
      refuse(i, Drop::rate_limit);
    }
  }
  return refused;
}

// Returns the rule that decides, and counts for the rules before it.
uint32_t RuleMatcher::look_past_headers(const RuleSet::Version& version, size_t key,
                                        const rte_mbuf* packet, uint32_t payload_start,
                                        uint32_t final_rule) noexcept {
  const auto group_in = [&](size_t list) -> const RuleSet::Group& {
    return version.groups[results_.at(key, list)];
  };
  bool needs_payload = false;
  for (size_t list = 1; list < version.lists; ++list) {
    needs_payload |= group_in(list).first_with_payload < final_rule;
  }
  if (needs_payload) {
    const auto found = scanner_.scan(reader_->rest_of(packet, payload_start));
    const auto applies = [&](uint32_t rule) {
      const uint32_t group = version.group_of[rule];
      return rule < final_rule && group != 0 &&
             results_.at(key, version.groups[group].list) == group;
    };
    for (const uint32_t rule : found) {
      if (rules_.action_of(rule) != Action::count && applies(rule)) final_rule = rule;
    }
    // Only counters are left before it.
    for (const uint32_t rule : found) {
      if (applies(rule)) hit(rule, packet->pkt_len);
    }
  }
  for (size_t list = 1; list < version.lists; ++list) {
    for (const uint32_t rule : group_in(list).counters) {
      if (rule > final_rule) break;
      hit(rule, packet->pkt_len);
    }
  }
  return final_rule;
}

inline void RuleMatcher::hit(uint32_t rule, uint32_t length) noexcept {
  if (is_trial_) [[unlikely]]
    return;
  tallies_[rule].packets.add();
  tallies_[rule].bytes.add(length);
  if (trace_ == nullptr) [[likely]]
    return;
  TraceRecord::Step step{.kind = TraceRecord::Step::Kind::rule};
  std::ranges::copy(rules_.rules()[rule].name, step.name.begin());
  trace_->add(step);
}

bool RuleMatcher::is_within_rate(uint32_t rule, uint32_t length) noexcept {
  if (settings_.is_rehearsal || is_trial_) return true;
  if (!now_) {
    now_ = settings_.clock != nullptr ? settings_.clock->load(std::memory_order_relaxed)
                                      : Clock::now();
  }
  Tally& tally = tallies_[rule];
  if (rules_.limit_of(rule).take(tally.credit, length, *now_)) return true;
  tally.over_rate.add();
  return false;
}

}  // namespace ipoib::policy
