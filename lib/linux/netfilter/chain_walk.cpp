#include "linux/netfilter/chain_walk.hpp"

#include <algorithm>

namespace ipoib::netfilter {
namespace {

// nftables allows 16. iptables-legacy has no limit.
constexpr int max_depth = 32;
constexpr const char* drops_replied = "may drop a flow once it has had a reply";

bool includes(const Selector& wide, const Selector& narrow) {
  Selector both = narrow;
  return intersect(both, wide) && both == narrow;
}

}  // namespace

Place place_of(const Table& table, const std::string& chain, uint64_t handle) {
  return {table.family, table.name, chain, handle};
}

void add_obstacle(std::vector<Obstacle>& obstacles, Obstacle obstacle) {
  const auto covers_it = [&](const Obstacle& old) {
    return includes(old.selector, obstacle.selector);
  };
  if (std::ranges::any_of(obstacles, covers_it)) return;
  if (obstacles.size() == max_obstacles) {
    obstacles.pop_back();
    obstacle.selector = {};
  }
  obstacles.push_back(std::move(obstacle));
}

void ChainWalk::Obstacles::add(const Obstacles& others, const Selector& within) {
  for (const Obstacle& obstacle : others.general) add_obstacle(general, obstacle);
  for (Obstacle obstacle : others.selective) {
    if (intersect(obstacle.selector, within)) add_obstacle(selective, std::move(obstacle));
  }
}

ChainWalk::Result ChainWalk::run(const std::string& base_chain, bool has_read_ct_mark) {
  const Summary& summary = summarise(base_chain, {has_read_ct_mark}, 0);
  const bool drops = table_.chains.at(base_chain).base.value().drops;
  Obstacles found = summary.before_accept;
  if (!drops) found.add(summary.before_return);
  if (drops && summary.on_return && summary.on_return->has_diverged) {
    add_obstacle(found.general, {place_of(table_, base_chain), drops_replied});
  }
  for (const Obstacle& obstacle : found.general) add_obstacle(found.selective, obstacle);
  const Verdict::Code fate = summary.by_default.value_or(Verdict::Code::back);
  return {
      .obstacles = std::move(found.selective),
      .refuses_by_default = fate == Verdict::Code::drop || (fate == Verdict::Code::back && drops),
      .reads_ct_mark = summary.reads_ct_mark,
      .sets_mark = summary.sets_mark,
      .changes_on_reply = summary.changes_on_reply};
}

const ChainWalk::Summary& ChainWalk::summarise(const std::string& name, History history,
                                               int depth) {
  if (const auto known = summaries_.find({name, history}); known != summaries_.end()) {
    return known->second;
  }
  Progress progress{.history = history, .depth = depth};
  Place place = place_of(table_, name);
  const bool gets_to_end = std::ranges::all_of(table_.chains.at(name).rules, [&](const Rule& rule) {
    place.handle = rule.handle;
    return visit(rule, place, progress);
  });
  if (gets_to_end) leave(progress, progress.history);
  return summaries_[{name, history}] = std::move(progress.summary);
}

// Whether a packet may go on to the next rule.
bool ChainWalk::visit(const Rule& rule, const Place& place, Progress& progress) {
  Summary& summary = progress.summary;
  const RuleEffect effect = evaluate(rule, table_, packet_, progress.history.has_read_ct_mark);
  summary.sets_mark |= effect.sets_mark;
  summary.reads_ct_mark |= effect.reads_ct_mark;
  progress.history.has_read_ct_mark |= effect.reads_ct_mark;
  if (effect.objection && effect.objection->is_opaque) {
    add_obstacle(summary.before_accept.general, {place, effect.objection->reason});
    summary.may_accept = true;
  } else if (effect.objection) {
    add_obstacle(progress.met.selective,
                 {place, effect.objection->reason, effect.objection->selector});
  }

  History on_match = progress.history;
  if (compares_replies_) {
    LeasedPacket unreplied = packet_;
    unreplied.flows = FlowClass::unreplied_udp;
    const RuleEffect before = evaluate(rule, table_, unreplied, /*has_read_ct_mark=*/false);
    if (before.matches != effect.matches || before.verdicts != effect.verdicts ||
        before.sets_mark != effect.sets_mark || before.may_depend_on_state ||
        effect.may_depend_on_state) {
      if (!summary.changes_on_reply) summary.changes_on_reply = place;
      on_match.has_diverged = true;
      progress.history.has_diverged |= std::ranges::any_of(
          before.verdicts, [](const Verdict& each) { return each.code != Verdict::Code::drop; });
    }
  }

  bool goes_on = effect.matches != Answer::yes || effect.verdicts.empty();
  for (const Verdict& verdict : effect.verdicts) {
    goes_on |= follow(verdict, effect, place, on_match, progress);
  }
  return goes_on;
}

// Whether a packet that gets this verdict may go on to the next rule.
bool ChainWalk::follow(const Verdict& verdict, const RuleEffect& effect, const Place& place,
                       History history, Progress& progress) {
  using enum Verdict::Code;
  Summary& summary = progress.summary;
  if (verdict.code == next_rule) return true;
  if (verdict.code == jump || verdict.code == go_to) {
    if (table_.chains.contains(verdict.chain) && progress.depth < max_depth) {
      return call(verdict, effect, history, progress);
    }
    add_obstacle(summary.before_accept.general, {place, "has a verdict that cannot be followed"});
    summary.may_accept = true;
    return true;
  }
  if (effect.matches == Answer::yes && !summary.by_default) summary.by_default = verdict.code;
  if (verdict.code == back) leave(progress, history);
  if (verdict.code == accept) {
    summary.before_accept.add(progress.met);
    summary.may_accept = true;
  }
  if (verdict.code == drop && history.has_diverged) {
    add_obstacle(summary.before_accept.selective, {place, drops_replied, effect.selector});
  }
  return false;
}

bool ChainWalk::call(const Verdict& verdict, const RuleEffect& effect, History history,
                     Progress& progress) {
  Summary& summary = progress.summary;
  const Summary& below = summarise(verdict.chain, history, progress.depth + 1);
  const bool is_goto = verdict.code == Verdict::Code::go_to;
  summary.sets_mark |= below.sets_mark;
  summary.reads_ct_mark |= below.reads_ct_mark;
  if (!summary.changes_on_reply) summary.changes_on_reply = below.changes_on_reply;
  if (effect.matches == Answer::yes && !summary.by_default) {
    const Verdict::Code fate = below.by_default.value_or(Verdict::Code::back);
    if (is_goto || fate != Verdict::Code::back) summary.by_default = fate;
  }
  if (below.may_accept) summary.before_accept.add(progress.met);
  summary.may_accept |= below.may_accept;
  summary.before_accept.add(below.before_accept, effect.selector);
  if (!below.on_return) return false;
  if (is_goto) {
    leave(progress, *below.on_return);
    summary.before_return.add(below.before_return, effect.selector);
    return false;
  }
  progress.met.add(below.before_return, effect.selector);
  progress.history.has_read_ct_mark |= below.on_return->has_read_ct_mark;
  progress.history.has_diverged |= below.on_return->has_diverged;
  return true;
}

void ChainWalk::leave(Progress& progress, History history) {
  const History earlier = progress.summary.on_return.value_or(History{});
  progress.summary.on_return = {earlier.has_read_ct_mark || history.has_read_ct_mark,
                                earlier.has_diverged || history.has_diverged};
  progress.summary.before_return.add(progress.met);
}

}  // namespace ipoib::netfilter
