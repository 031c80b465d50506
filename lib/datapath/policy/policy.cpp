#include "datapath/policy/policy.hpp"

#include "datapath/policy/rule_matcher.hpp"

namespace ipoib::policy {

std::string_view name_of(config::Action action) {
  constexpr std::array names{"accept", "drop", "count", "limit"};
  return names.at(size_t(action));
}

class Policy::Compiled {
 public:
  explicit Compiled(const std::vector<config::Rule>& rules) : set(rules) {}

  RuleSet set;
  std::vector<std::unique_ptr<RuleMatcher>> matchers;  // one for each worker
};

Policy::Policy(Workers& workers, const Tables& tables) : workers_(workers), tables_(tables) {
  readers_.resize(workers.size());
  for (auto& reader : readers_) reader = std::make_unique<HeaderReader>();
  enforce(compile({}), {});
}

Policy::~Policy() { tell_workers(false); }

std::shared_ptr<Policy::Compiled> Policy::compile(const std::vector<config::Rule>& rules) const {
  const auto but_line = [](const config::Rule& rule) {
    return std::tie(rule.name, rule.match, rule.payloads, rule.action, rule.rate);
  };
  if (current_ && std::ranges::equal(rules, current_->set.rules(), {}, but_line, but_line)) {
    return current_;
  }
  return compile(rules, readers_.size());
}

std::shared_ptr<Policy::Compiled> Policy::compile(const std::vector<config::Rule>& rules,
                                                  size_t workers) {
  auto compiled = std::make_shared<Compiled>(rules);
  compiled->matchers.resize(workers);
  for (auto& matcher : compiled->matchers) matcher = std::make_unique<RuleMatcher>(compiled->set);
  return compiled;
}

void Policy::bar_new_interfaces() { tell_workers(true); }

void Policy::enforce(std::shared_ptr<Compiled> rules, const std::vector<Place>& interfaces) {
  sides_.fill(absent_side);
  strict_.reset();
  for (const Place& place : interfaces) {
    sides_[link_exit(place.id)] = rules->set.side_of(place.name);
    sides_[host_exit(place.id)] = host_side;
    strict_[place.id] = place.is_strict;
  }
  const std::shared_ptr<Compiled> old = std::exchange(current_, std::move(rules));
  tell_workers(!current_->set.rules().empty());
  if (!old || old == current_) return;
  const std::vector<Hits> totals = hits_of(*old);
  earlier_.clear();
  for (const Hits& total : totals) earlier_.emplace(total.name, total);
}

void Policy::tell_workers(bool is_needed) {
  // Workers on their own lcores read the clock, since a busy control core lets Tables::now lag.
  const RuleMatcher::Settings settings{.clock = workers_.is_inline() ? &tables_.now : nullptr};
  workers_.run_on_all([&](Worker& worker) {
    RuleMatcher& match = *current_->matchers[worker.index()];
    match.attach(*readers_[worker.index()], settings);
    match.set_sides(sides_);
    worker.forwarder().set_policy(is_needed ? &match : nullptr, strict_);
  });
}

std::vector<Policy::Hits> Policy::hits_of(const Compiled& compiled) const {
  const std::vector<config::Rule>& rules = compiled.set.rules();
  std::vector<Hits> rows(rules.size());
  for (size_t index = 0; index < rules.size(); ++index) {
    Hits& row = rows[index];
    if (const auto before = earlier_.find(rules[index].name); before != earlier_.end()) {
      row = before->second;
    }
    row.name = rules[index].name;
    row.action = name_of(rules[index].action);
    for (const auto& match : compiled.matchers) {
      const RuleMatcher::Tally& tally = match->tally_of(index);
      const uint64_t packets = tally.packets.value();
      row.packets += packets;
      row.bytes += tally.bytes.value();
      row.dropped +=
          rules[index].action == config::Action::drop ? packets : tally.over_rate.value();
    }
  }
  return rows;
}

std::shared_ptr<void> Policy::lend_to(Forwarder& forwarder) const {
  struct Rehearsal {
    explicit Rehearsal(const RuleSet& set) : match(set, reader, {.is_rehearsal = true}) {}

    HeaderReader reader;
    RuleMatcher match;
  };
  auto rehearsal = std::make_shared<Rehearsal>(current_->set);
  rehearsal->match.set_sides(sides_);
  forwarder.set_policy(&rehearsal->match, strict_);
  return rehearsal;
}

}  // namespace ipoib::policy
