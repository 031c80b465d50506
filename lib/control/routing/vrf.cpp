#include "control/routing/vrf.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace ipoib {
namespace {

bool is_foreign(const Route& route) { return route.target().kind() == FibEntry::Kind::kernel; }

// As in Linux, the gateway's own addresses come before any metric.
auto rank(const Route& route) {
  const bool is_own =
      route.kind == FibEntry::Kind::local || route.kind == FibEntry::Kind::broadcast;
  return std::tuple(!is_own, is_foreign(route), route.metric, route.source);
}

void leave_group(const Route& route) {
  if (route.via) route.via->users().erase(route.as_user);
}

}  // namespace

const Route* best_of(const std::vector<Route>& candidates) {
  const bool standby_counts = std::ranges::any_of(candidates, is_foreign);
  const Route* best = nullptr;
  for (const Route& route : candidates) {
    if (route.source == RouteSource::standby && !standby_counts) continue;
    if (best == nullptr || rank(route) < rank(*best)) best = &route;
  }
  return best;
}

Vrf::Vrf(Tables& tables, std::string name)
    : tables_(tables),
      name_(std::move(name)),
      domain_(std::make_shared<RoutingDomain>(tables.trie_nodes, tables.rcu)) {}

Vrf::~Vrf() {
  for (const auto& [prefix, candidates] : routes_) std::ranges::for_each(candidates, leave_group);
  tables_.rcu.retire([domain = std::move(domain_)] {});
}

void Vrf::set(const IpPrefix& prefix, Route route) {
  const RouteSource source = route.source;
  if (route.via && route.via->has_withdrawn_hops()) {
    route.via = route.via->without_withdrawn_hops();
    if (!route.via) return erase(prefix, source);
  }
  replace(prefix, source, std::move(route));
}

void Vrf::erase(const IpPrefix& prefix, RouteSource source) { replace(prefix, source, {}); }

void Vrf::replace(const IpPrefix& prefix, RouteSource source, std::optional<Route> route) {
  const auto slot = routes_.try_emplace(prefix).first;
  std::vector<Route>& candidates = slot->second;
  // The old next hops must last until the FIB no longer points to them.
  Route previous;
  if (const auto known = std::ranges::find(candidates, source, &Route::source);
      known != candidates.end()) {
    leave_group(*known);
    previous = std::move(*known);
    candidates.erase(known);
  }
  if (route && route->via) {
    NextHopGroups::Users& users = route->via->users();
    route->as_user = users.insert(users.end(), {this, prefix});
  }
  if (route) candidates.push_back(std::move(*route));

  RouteTable& table = domain_->of(prefix.address.family());
  const Route* best = best_of(candidates);
  if (best == nullptr) {
    table.erase(prefix);
    if (candidates.empty()) routes_.erase(slot);
  } else if (!table.set(prefix, best->target())) {
    std::ranges::for_each(candidates, leave_group);
    routes_.erase(slot);
    if (!std::exchange(reported_full_, true)) {
      log::error("the route tables are full: {} and later routes are left out", prefix);
    }
    // The XDP program must still leave this prefix to the kernel.
    const Route left_out{.kind = FibEntry::Kind::kernel};
    for (Observer* observer : observers_) observer->on_best_route(prefix, &left_out);
    return;
  }
  for (Observer* observer : observers_) observer->on_best_route(prefix, best);
}

void Vrf::reroute(const IpPrefix& prefix) {
  for (Route& route : std::vector(routes_.at(prefix))) {
    if (route.via && route.via->has_withdrawn_hops()) set(prefix, std::move(route));
  }
}

bool Vrf::clear_some() {
  for (size_t count = 0; count < NextHopGroups::slice && !routes_.empty(); ++count) {
    const IpPrefix prefix = routes_.begin()->first;  // a copy, as its entry goes
    erase(prefix, routes_.begin()->second.back().source);
  }
  return !routes_.empty();
}

}  // namespace ipoib
