#include "control/reconcile/file_routes.hpp"

#include <algorithm>
#include <functional>
#include <map>

namespace ipoib::reconcile {
namespace {

using Kind = FibEntry::Kind;

// Which routes the host can have.
class HostSide {
 public:
  explicit HostSide(const std::list<Member>& members) {
    for (const Member& member : members) {
      if (!member.common().host) continue;
      names_.emplace(member.name(), kernel_name_of(member));
      vrfs_.insert(member.common().vrf);
    }
  }

  bool can_have(const config::Route& route) const {
    return vrfs_.contains(route.vrf) &&
           std::ranges::all_of(route.next_hops,
                               [this](const auto& hop) { return names_.contains(hop.interface); });
  }
  const std::string& name_of(const std::string& interface) const { return names_.at(interface); }

 private:
  std::map<std::string, std::string> names_;
  std::set<std::string> vrfs_;
};

// A route by the names of its interfaces.
struct Listed {
  uint32_t metric = 0;
  Kind kind = Kind::none;
  std::vector<config::NextHop> hops;
};

void list_addresses(const config::Interface& interface, const auto& offer) {
  const auto offer_own = [&](const IpPrefix& prefix, Listed route) {
    offer({interface.vrf, prefix, RouteSource::address}, std::move(route));
  };
  for (const IpPrefix& address : interface.addresses) {
    offer_own(IpPrefix::host(address.address), {.kind = Kind::local});
    if (const auto broadcast = address.broadcast()) {
      offer_own(IpPrefix::host(*broadcast), {.kind = Kind::broadcast});
    }
    if (!address.address.is_v4() && address.address.is_link_local()) continue;
    offer_own(address.network(), {.hops = {{interface.name}}});
  }
}

Route resolve(Topology& topology, RouteSource source, const Listed& listed) {
  Route route{source, listed.metric, listed.kind};
  std::vector<RouteHop> hops;
  hops.reserve(listed.hops.size());
  for (const config::NextHop& hop : listed.hops) {
    hops.push_back({topology.find(hop.interface)->interface, hop.gateway});
  }
  if (!hops.empty()) route.via = topology.next_hop_groups().get(hops);
  return route;
}

}  // namespace

std::string kernel_name_of(const Member& member) {
  return member.has_tap() ? member.name() : member.on_ethernet()->device;
}

std::vector<config::Route> with_linux_metrics(std::vector<config::Route> routes,
                                              const std::list<Member>& members) {
  const HostSide host(members);
  const auto key = [](const config::Route& route) {
    return std::tie(route.vrf, route.to, route.metric);
  };
  std::ranges::sort(routes, {}, key);
  const config::Route* before = nullptr;
  for (config::Route& route : routes) {
    const bool follows = before != nullptr && before->vrf == route.vrf && before->to == route.to;
    if (!route.to.address.is_v4()) {
      const uint32_t least = host.can_have(route) ? 1 : 0;
      route.metric = std::max(route.metric, follows ? before->metric + 1 : least);
    }
    before = &route;
  }
  return routes;
}

std::vector<kernel::WantedRoute> routes_for_kernel(const std::vector<config::Route>& routes,
                                                   const std::list<Member>& members) {
  using Type = kernel::Route::Type;
  const HostSide host(members);
  std::vector<kernel::WantedRoute> wanted;
  for (const config::Route& route : routes) {
    if (!host.can_have(route)) continue;
    kernel::WantedRoute converted{.vrf = route.vrf, .prefix = route.to, .metric = route.metric};
    if (route.type == config::RouteType::blackhole) converted.type = Type::blackhole;
    if (route.type == config::RouteType::unreachable) converted.type = Type::unreachable;
    for (const config::NextHop& hop : route.next_hops) {
      converted.hops.push_back({host.name_of(hop.interface), hop.gateway});
    }
    wanted.push_back(std::move(converted));
  }
  return wanted;
}

void EngineRoutes::install(const Parts& parts, const std::vector<config::Route>& routes,
                           const std::list<Member>& members) {
  std::map<Key, Listed> wanted;
  const std::function<void(const Key&, Listed)> offer = [&](const Key& key, Listed route) {
    const auto [known, is_new] = wanted.try_emplace(key, route);
    if (route.metric < known->second.metric) known->second = std::move(route);
  };
  for (const Member& member : members) {
    if (!member.common().host) list_addresses(member.common(), offer);
  }
  const HostSide host(members);
  for (const config::Route& route : routes) {
    const Kind kind =
        route.type == config::RouteType::blackhole ? Kind::blackhole : Kind::unreachable;
    offer({route.vrf, route.to, host.can_have(route) ? RouteSource::standby : RouteSource::file},
          {route.metric, kind, route.next_hops});
  }

  Topology& topology = parts.topology;
  std::set<Key> stale = installed_;
  for (const auto& [key, route] : wanted) {
    stale.erase(key);
    installed_.insert(key);
  }
  parts.job.for_each(wanted, [&](const auto& entry) {
    const auto& [vrf, prefix, source] = entry.first;
    topology.vrf(vrf).set(prefix, resolve(topology, source, entry.second));
  });
  parts.job.for_each(stale, [&](const Key& key) {
    const auto& [vrf, prefix, source] = key;
    topology.vrf(vrf).erase(prefix, source);
    installed_.erase(key);
  });
}

}  // namespace ipoib::reconcile
