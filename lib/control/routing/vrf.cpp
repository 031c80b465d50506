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
  tables_.rcu.retire([domain = std::move(domain_)] {});
}

void Vrf::set(const IpPrefix& prefix, Route route) {
  const RouteSource source = route.source;
  replace(prefix, source, std::move(route));
}

void Vrf::erase(const IpPrefix& prefix, RouteSource source) { replace(prefix, source, {}); }

void Vrf::replace(const IpPrefix& prefix, RouteSource source, std::optional<Route> route) {
  std::vector<Route>& candidates = routes_[prefix];
  // The old next hops must last until the FIB no longer points to them.
  const std::vector<Route> previous = candidates;
  std::erase_if(candidates, [&](const Route& known) { return known.source == source; });
  if (route) candidates.push_back(std::move(*route));

  RouteTable& table = domain_->of(prefix.address.family());
  const Route* best = best_of(candidates);
  if (best == nullptr) {
    table.erase(prefix);
    if (candidates.empty()) routes_.erase(prefix);
  } else if (!table.set(prefix, best->target())) {
    routes_.erase(prefix);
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

void Vrf::forget(const std::bitset<max_interfaces>& interfaces, NextHopGroups& next_hop_groups) {
  const auto is_going = [&](const RouteHop& hop) { return interfaces[hop.interface->id()]; };
  std::vector<std::pair<IpPrefix, Route>> affected;
  for (const auto& [prefix, candidates] : routes_) {
    for (const Route& route : candidates) {
      if (route.via && std::ranges::any_of(route.via->hops(), is_going)) {
        affected.emplace_back(prefix, route);
      }
    }
  }
  for (auto& [prefix, route] : affected) {
    std::vector<RouteHop> rest = route.via->hops();
    std::erase_if(rest, is_going);
    if (rest.empty()) {
      erase(prefix, route.source);
    } else {
      set(prefix, {route.source, route.metric, route.kind, next_hop_groups.get(rest)});
    }
  }
}

}  // namespace ipoib
