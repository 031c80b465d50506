#include "control/file_routes.hpp"

#include <algorithm>

#include "control/topology.hpp"

namespace ipoib {
namespace {

using Kind = FibEntry::Kind;
using Member = Topology::Member;

// The host needs the route too, unless it cannot have it.
bool belongs_to_kernel(const Topology& topology, const config::Route& route) {
  if (route.next_hops.empty()) {
    return std::ranges::any_of(topology.members(), [&](const Member& member) {
      return member.ifindex() != 0 && member.common().vrf == route.vrf;
    });
  }
  return std::ranges::all_of(route.next_hops, [&](const config::NextHop& hop) {
    return topology.find(hop.interface)->ifindex() != 0;
  });
}

kernel::Route for_kernel(const Topology& topology, const config::Route& route) {
  using Type = kernel::Route::Type;
  kernel::Route converted{.metric = route.metric};
  if (route.type == config::RouteType::blackhole) converted.type = Type::blackhole;
  if (route.type == config::RouteType::unreachable) converted.type = Type::unreachable;
  for (const config::NextHop& hop : route.next_hops) {
    converted.hops.push_back({topology.find(hop.interface)->ifindex(), hop.gateway});
  }
  return converted;
}

Route for_engine(Topology& topology, const config::Route& route) {
  Route converted{RouteSource::file, route.metric,
                  route.type == config::RouteType::blackhole ? Kind::blackhole : Kind::unreachable};
  std::vector<RouteHop> hops;
  hops.reserve(route.next_hops.size());
  for (const config::NextHop& hop : route.next_hops) {
    hops.push_back({topology.find(hop.interface)->interface, hop.gateway});
  }
  if (!hops.empty()) converted.via = topology.next_hop_groups().get(hops);
  return converted;
}

}  // namespace

void FileRoutes::install(Topology& topology, const std::vector<config::Route>& routes,
                         const std::set<std::string>& interfaces) {
  std::map<std::tuple<std::string, IpPrefix, RouteSource>, Route> own;
  const auto offer = [&](const std::string& vrf_name, const IpPrefix& prefix, const Route& route) {
    const auto [known, is_new] = own.try_emplace({vrf_name, prefix, route.source}, route);
    if (route.metric < known->second.metric) known->second = route;
  };
  for (const Member& member : topology.members()) {
    if (member.ifindex() != 0 || !interfaces.contains(member.common().name)) continue;
    const std::string& name = member.common().vrf;
    for (const IpPrefix& address : member.common().addresses) {
      offer(name, IpPrefix::host(address.address), {RouteSource::address, 0, Kind::local});
      if (const auto broadcast = address.broadcast()) {
        offer(name, IpPrefix::host(*broadcast), {RouteSource::address, 0, Kind::broadcast});
      }
      if (!address.address.is_v4() && address.address.is_link_local()) continue;
      offer(name, address.network(),
            {.source = RouteSource::address,
             .via = topology.next_hop_groups().get({{member.interface}})});
    }
  }

  std::vector<HostStack::FileRoute> kernels;
  for (const config::Route& route : routes) {
    Route converted = for_engine(topology, route);
    if (belongs_to_kernel(topology, route)) {
      kernels.push_back({&topology.vrf(route.vrf), route.to, for_kernel(topology, route)});
      converted.source = RouteSource::standby;
    }
    offer(route.vrf, route.to, converted);
  }
  if (topology.host_stack() != nullptr) topology.host_stack()->set_routes(kernels);

  for (const auto& [key, route] : own) {
    topology.vrf(std::get<std::string>(key)).set(std::get<IpPrefix>(key), route);
    installed_.insert(key);
  }
  std::erase_if(installed_, [&](const auto& key) {
    const auto& [name, prefix, source] = key;
    if (!own.contains(key)) topology.vrf(name).erase(prefix, source);
    return !own.contains(key);
  });
}

}  // namespace ipoib
