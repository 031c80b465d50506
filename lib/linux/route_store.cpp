#include "linux/route_store.hpp"

#include <algorithm>
#include <utility>

namespace ipoib::kernel {
namespace {

constexpr uint64_t misses_that_prove_absence = 3;

bool lists(const ListedRoute& route, const ListedHop& wanted) {
  return std::ranges::any_of(route.hops, [&](const ListedHop& listed) {
    return listed.hop.ifindex == wanted.hop.ifindex && listed.hop.gateway == wanted.hop.gateway;
  });
}

bool has_gateway(const ListedRoute& route) {
  return !route.hops.empty() && route.hops.front().hop.gateway;
}

// To the kernel each hop of an IPv6 route is a route. It names them all when one is added, but
// when one is removed it names only that one.
bool is_same(const ListedRoute& known, const RouteReport& report) {
  const ListedRoute& route = report.route;
  if (known.metric != route.metric || known.nexthop_id != route.nexthop_id) return false;
  if (!report.key.prefix.address.is_v4()) {
    return route.nexthop_id != 0 ||
           std::ranges::any_of(route.hops, [&](const ListedHop& hop) { return lists(known, hop); });
  }
  if (known.protocol != route.protocol || known.details != route.details) return false;
  return route.nexthop_id != 0 ||
         (known.type == route.type &&
          std::ranges::equal(known.hops, route.hops, {}, &ListedHop::hop, &ListedHop::hop));
}

auto find_same(auto& entries, const RouteReport& report) {
  return std::ranges::find_if(entries,
                              [&](const auto& entry) { return is_same(entry.route, report); });
}

auto of_metric(auto& entries, uint32_t metric) {
  return std::ranges::equal_range(entries, metric, {},
                                  [](const auto& entry) { return entry.route.metric; });
}

}  // namespace

void RouteStore::apply(RouteReport report) {
  const auto slot = slots_.try_emplace(report.key).first;
  if (report.action == RouteReport::Action::remove) {
    remove(slot->second.entries, report);
  } else {
    add(slot->second.entries, std::move(report));
  }
  publish(slot);
}

void RouteStore::add(std::vector<Entry>& entries, RouteReport report) const {
  const auto peers = of_metric(entries, report.route.metric);
  auto replaced = find_same(entries, report);
  if (replaced == entries.end() && report.action == RouteReport::Action::replace &&
      !peers.empty()) {
    // IPv6 prefers to replace a route of the same kind.
    const auto alike = std::ranges::find_if(peers, [&](const Entry& entry) {
      return has_gateway(entry.route) == has_gateway(report.route);
    });
    replaced = report.key.prefix.address.is_v4() || alike == peers.end() ? peers.begin() : alike;
  }
  Entry entry{std::move(report.route), dump_};
  if (replaced != entries.end()) {
    *replaced = std::move(entry);
  } else {
    const bool first = report.action == RouteReport::Action::prepend;
    entries.insert(first ? peers.begin() : peers.end(), std::move(entry));
  }
}

void RouteStore::remove(std::vector<Entry>& entries, const RouteReport& report) {
  const auto entry = find_same(entries, report);
  if (entry == entries.end()) return;
  std::erase_if(entry->route.hops, [&](const ListedHop& hop) { return lists(report.route, hop); });
  if (entry->route.hops.empty()) entries.erase(entry);
}

void RouteStore::add_dumped(RouteReport report) {
  std::vector<Entry>& entries = slots_[report.key].entries;
  std::erase_if(entries, [&](const Entry& entry) { return is_same(entry.route, report); });
  const auto place = std::ranges::find_if(of_metric(entries, report.route.metric),
                                          [&](const Entry& entry) { return entry.seen != dump_; });
  entries.insert(place, {std::move(report.route), dump_});
}

void RouteStore::end_dump(bool complete) {
  const uint64_t doubted = complete ? 0 : std::min(dump_, misses_that_prove_absence - 1);
  oldest_trusted_ = std::max(oldest_trusted_, dump_ - doubted);
  request_review();
}

void RouteStore::report_again(uint32_t table) {
  auto slot = slots_.lower_bound({table, {}});
  for (; slot != slots_.end() && slot->first.table == table; ++slot) {
    slot->second.is_repeated = slot->second.reported.has_value();
  }
}

void RouteStore::review(size_t prefixes) {
  if (!reviewing()) return;
  if (!cursor_) review_wanted_ = false;
  auto slot = cursor_ ? slots_.lower_bound(*cursor_) : slots_.begin();
  for (; slot != slots_.end() && prefixes > 0; --prefixes) {
    std::erase_if(slot->second.entries,
                  [&](const Entry& entry) { return entry.seen < oldest_trusted_; });
    slot = publish(slot);
  }
  cursor_ = slot == slots_.end() ? std::nullopt : std::optional(slot->first);
}

// False if an object is unknown.
bool RouteStore::expand(uint32_t id, Route& route) const {
  const auto take = [&](const Nexthop* nexthop, uint32_t weight) {
    if (nexthop == nullptr) return false;
    if (nexthop->blackhole) route.type = Route::Type::blackhole;
    const auto& [hop, usable] = nexthop->hop;
    if (usable) route.hops.push_back({hop.ifindex, hop.gateway, weight});
    return true;
  };
  const Nexthop* object = nexthops_.find(id);
  if (object == nullptr || object->members.empty()) return take(object, 1);
  return std::ranges::all_of(object->members, [&](const Nexthop::Member& member) {
    return take(nexthops_.find(member.id), member.weight);
  });
}

std::optional<Route> RouteStore::resolve(const ListedRoute& listed) const {
  Route route{listed.type, listed.metric, listed.protocol};
  if (listed.nexthop_id != 0 && !expand(listed.nexthop_id, route)) return std::nullopt;
  for (const auto& [hop, usable] : listed.hops) {
    if (usable) route.hops.push_back(hop);
  }
  if (route.discards()) route.hops.clear();
  // The kernel lists no weight for a lone hop, and the order of IPv6 hops varies.
  if (route.hops.size() == 1) route.hops.front().weight = 1;
  std::ranges::sort(route.hops);
  return route;
}

// Returns the next slot.
RouteStore::Slots::iterator RouteStore::publish(Slots::iterator slot) {
  auto& [entries, reported, is_repeated] = slot->second;
  std::optional<Route> best;
  for (const Entry& entry : entries) {
    auto route = resolve(entry.route);
    if (!route) return std::next(slot);  // an unknown nexthop object: the next dump has it
    if (route->discards() || !route->hops.empty()) {
      best = std::move(route);
      break;
    }
  }
  if (std::exchange(is_repeated, false) || best != reported) {
    reported = std::move(best);
    listener_.on_route(slot->first.table, slot->first.prefix, reported);
  }
  return entries.empty() ? slots_.erase(slot) : std::next(slot);
}

}  // namespace ipoib::kernel
