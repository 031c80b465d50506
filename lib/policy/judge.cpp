#include "policy/judge.hpp"

namespace ipoib::policy {

using config::Action;

static_assert(burst_capacity <= Classifier::most_keys);
static_assert(config::max_rule_name < sizeof(Journey::Step::name));

Judge::Judge(const RuleSet& rules, HeaderReader& reader, const Settings& settings)
    : rules_(rules),
      reader_(reader),
      settings_(settings),
      scanner_(rules.patterns()),
      tallies_(rules.rules().size()),
      caches_(*rules.of(Family::ipv4).classifier, *rules.of(Family::ipv6).classifier) {}

PacketMask Judge::apply(PacketBurst& burst, PacketMask chosen, Outcome& outcome) noexcept {
  journey_ = outcome.journey;
  now_.reset();
  const PacketMask ipv4 = where(burst.kinds, kind_ipv4, kind_protocol_mask) & chosen;
  return (ipv4 != 0 ? judge_all<Family::ipv4>(burst, ipv4, outcome) : 0) |
         (ipv4 != chosen ? judge_all<Family::ipv6>(burst, chosen ^ ipv4, outcome) : 0);
}

template <Family IpVersion>
PacketMask Judge::judge_all(const PacketBurst& burst, PacketMask chosen,
                            Outcome& outcome) noexcept {
  PerPacket<uint8_t> places;
  PerPacket<rte_mbuf*> mbufs;
  size_t count = 0;
  for (const size_t i : Indices{chosen}) {
    places[count] = i;
    mbufs[count++] = burst.mbuf(i);
  }
  const Burst packets(mbufs.data(), count);
  PacketMask refused = 0;
  const auto refuse = [&](size_t i, Drop reason) {
    refused |= only_packet(places[i]);
    outcome.reasons[places[i]] = reason;
  };
  const bool has_rules = !tallies_.empty();
  PerPacket<uint32_t> payload_starts;
  for (size_t i = 0; i < packets.size(); ++i) {
    Key& key = keys_[i];
    key.in = sides_[link_exit(burst.ins[places[i]])];
    key.out = sides_[exit_of(burst, places[i])];
    if (key.in == absent_side || key.out == absent_side) [[unlikely]] {
      refuse(i, Drop::interface_down);
    } else if (has_rules) {
      payload_starts[i] = reader_.read<IpVersion>(packets[i], key);
      if (payload_starts[i] == 0) [[unlikely]]
        refuse(i, Drop::hidden_headers);
    }
  }
  if (!has_rules) return refused;

  const RuleSet::Version& version = rules_.of(IpVersion);
  std::get<FlowCache<IpVersion>>(caches_).classify({keys_.data(), packets.size()}, results_);
  const PacketMask unread = refused;
  for (size_t i = 0; i < packets.size(); ++i) {
    if ((unread & only_packet(places[i])) != 0) continue;
    uint32_t rule = results_.at(i, 0) - 1;  // no match wraps round to no_rule
    if (version.lists > 1)
      rule = look_past_headers(version, i, packets[i], payload_starts[i], rule);
    if (rule == RuleSet::no_rule) continue;
    hit(rule, packets[i]);
    const Action action = rules_.action_of(rule);
    if (action == Action::drop) {
      refuse(i, Drop::rule);
    } else if (action == Action::limit && !is_within_rate(rule, packets[i])) {
      refuse(i, Drop::rate_limit);
    }
  }
  return refused;
}

// Returns the rule that decides, and counts for the rules before it.
uint32_t Judge::look_past_headers(const RuleSet::Version& version, size_t key,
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
    const auto found = scanner_.scan(reader_.rest_of(packet, payload_start));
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
      if (applies(rule)) hit(rule, packet);
    }
  }
  for (size_t list = 1; list < version.lists; ++list) {
    for (const uint32_t rule : group_in(list).counters) {
      if (rule > final_rule) break;
      hit(rule, packet);
    }
  }
  return final_rule;
}

inline void Judge::hit(uint32_t rule, const rte_mbuf* packet) noexcept {
  tallies_[rule].packets.add();
  tallies_[rule].bytes.add(packet->pkt_len);
  if (journey_ == nullptr) [[likely]]
    return;
  Journey::Step step{.kind = Journey::Step::Kind::rule};
  std::ranges::copy(rules_.rules()[rule].name, step.name.begin());
  journey_->add(step);
}

bool Judge::is_within_rate(uint32_t rule, const rte_mbuf* packet) noexcept {
  if (settings_.is_rehearsal) return true;
  if (!now_) {
    now_ = settings_.clock != nullptr ? settings_.clock->load(std::memory_order_relaxed)
                                      : Clock::now();
  }
  Tally& tally = tallies_[rule];
  if (rules_.limit_of(rule).take(tally.credit, packet->pkt_len, *now_)) return true;
  tally.over_rate.add();
  return false;
}

}  // namespace ipoib::policy
