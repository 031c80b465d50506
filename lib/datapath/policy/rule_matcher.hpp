#pragma once

#include "base/counter.hpp"
#include "datapath/feature.hpp"
#include "datapath/policy/flow_cache.hpp"
#include "datapath/policy/headers.hpp"
#include "datapath/policy/rule_set.hpp"
#include "datapath/traffic.hpp"

namespace ipoib::policy {

// Applies a RuleSet for one thread, and counts its hits.
class RuleMatcher final : public Feature {
 public:
  struct Tally {
    Counter packets;
    Counter bytes;
    Counter over_rate;
    RateLimit::Credit credit = 0;
  };

  // Of each exit.
  using Sides = std::array<Side, exit_count>;

  struct Settings {
    // The time for rate limits. Null for the real clock.
    const std::atomic<Instant>* clock = nullptr;
    // Limits then accept everything and are not charged.
    bool is_rehearsal = false;
  };

  // Call attach() before apply().
  explicit RuleMatcher(const RuleSet& rules);
  RuleMatcher(const RuleSet& rules, HeaderReader& reader, const Settings& settings)
      : RuleMatcher(rules) {
    attach(reader, settings);
  }

  void attach(HeaderReader& reader, const Settings& settings) noexcept {
    reader_ = &reader;
    settings_ = settings;
  }
  void set_sides(const Sides& sides) noexcept { sides_ = sides; }
  const Tally& tally_of(size_t rule) const noexcept { return tallies_[rule]; }

  PacketMask apply(PacketBurst& burst, PacketMask chosen, Outcome& outcome) noexcept override;

 private:
  template <Family IpVersion>
  PacketMask match_all(const PacketBurst& burst, PacketMask chosen, Outcome& outcome) noexcept;
  uint32_t look_past_headers(const RuleSet::Version& version, size_t key, const rte_mbuf* packet,
                             uint32_t payload_start, uint32_t final_rule) noexcept;
  void hit(uint32_t rule, uint32_t length) noexcept;
  bool is_within_rate(uint32_t rule, uint32_t length) noexcept;

  const RuleSet& rules_;
  HeaderReader* reader_ = nullptr;
  Settings settings_;
  Patterns::Scanner scanner_;
  std::vector<Tally> tallies_;
  std::tuple<FlowCache<Family::ipv4>, FlowCache<Family::ipv6>> caches_;
  TraceRecord* trace_ = nullptr;
  bool is_trial_ = false;
  std::optional<Instant> now_;  // read once for a burst, and only if a limit asks
  Sides sides_{};
  PerPacket<Key> keys_{};
  Classifier::Results results_;
};

}  // namespace ipoib::policy
