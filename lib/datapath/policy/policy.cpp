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

struct Policy::Rehearsal {
  Rehearsal(const RuleSet& set, const RuleMatcher::Sides& sides)
      : match(set, reader, {.is_rehearsal = true}) {
    match.set_sides(sides);
  }

  HeaderReader reader;
  RuleMatcher match;
};

namespace {

RuleMatcher::Sides sides_of(const RuleSet& set, const std::vector<Policy::Place>& interfaces) {
  RuleMatcher::Sides sides;
  sides.fill(absent_side);
  for (const Policy::Place& place : interfaces) {
    sides[link_exit(place.id)] = set.side_of(place.name);
    sides[host_exit(place.id)] = host_side;
  }
  return sides;
}

}  // namespace

Policy::Policy(Workers& workers, const Tables& tables) : workers_(workers), tables_(tables) {
  readers_.resize(workers.size());
  for (auto& reader : readers_) reader = std::make_unique<HeaderReader>();
  enforce(compile({}), {});
}

Policy::~Policy() {
  coming_.reset();
  tell_workers(false);
}

std::shared_ptr<Policy::Compiled> Policy::compile(const std::vector<config::Rule>& rules) const {
  const auto but_line = [](const config::Rule& rule) {
    return std::tie(rule.name, rule.match, rule.payloads, rule.action, rule.rate);
  };
  std::unique_lock lock(mutex_);
  std::shared_ptr<Compiled> current = current_;
  lock.unlock();
  if (current && std::ranges::equal(rules, current->set.rules(), {}, but_line, but_line)) {
    return current;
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

void Policy::anticipate(std::shared_ptr<Compiled> rules, const std::vector<Place>& interfaces) {
  if (rules == current_ || rules->set.rules().empty()) return;
  const RuleMatcher::Sides sides = sides_of(rules->set, interfaces);
  std::vector<std::unique_ptr<Rehearsal>> rehearsals(workers_.size());
  for (auto& one : rehearsals) one = std::make_unique<Rehearsal>(rules->set, sides);
  workers_.run_on_all([&](Worker& worker) {
    worker.forwarder().set_coming_rules(&rehearsals[worker.index()]->match);
  });
  rehearsals_ = std::move(rehearsals);
  coming_ = std::move(rules);
}

void Policy::enforce(std::shared_ptr<Compiled> rules, const std::vector<Place>& interfaces) {
  sides_ = sides_of(rules->set, interfaces);
  strict_.reset();
  for (const Place& place : interfaces) strict_[place.id] = place.is_strict;
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Compiled> old = std::exchange(current_, std::move(rules));
  lock.unlock();
  const std::shared_ptr<Compiled> anticipated = std::exchange(coming_, nullptr);
  tell_workers(!current_->set.rules().empty());
  rehearsals_.clear();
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
    if (!coming_) worker.forwarder().set_coming_rules(nullptr);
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
  auto rehearsal = std::make_shared<Rehearsal>(current_->set, sides_);
  forwarder.set_policy(&rehearsal->match, strict_);
  return rehearsal;
}

}  // namespace ipoib::policy
