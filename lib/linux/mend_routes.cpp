#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "linux/pass.hpp"
#include "linux/subnet_rules.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib::kernel {
namespace {

// The metric that the kernel's VRF guide gives: FRR reads it as distance 255.
constexpr uint32_t last_resort_metric = 4278198272;

struct Target {
  std::string subject;
  Route route;
  bool is_due = false;  // it is in the scope, and the kernel can take it
};
using Targets = std::map<RouteId, Target>;

// Nothing while its table or an interface is missing.
std::optional<std::pair<RouteKey, Target>> resolve(const Pass& pass, const WantedRoute& wanted) {
  const Netdev* vrf = pass.vrf(wanted.vrf);
  if (vrf == nullptr && !wanted.vrf.empty()) return std::nullopt;
  Target target{wanted.hops.empty() ? "host" : wanted.hops[0].link,
                {wanted.type, wanted.metric, own_protocol},
                pass.scope.loss_of(wanted.vrf) == Loss::everything};
  for (const WantedHop& hop : wanted.hops) {
    const Netdev* netdev = pass.link(hop.link);
    target.is_due |= pass.scope.loss_of(hop.link) != Loss::none;
    // The kernel refuses such a hop. A repair adds it when the link is back.
    if (netdev == nullptr || !netdev->link.up ||
        (!wanted.prefix.address.is_v4() && netdev->link.mtu < least_ipv6_mtu)) {
      continue;
    }
    target.route.hops.push_back({netdev->ifindex(), hop.gateway});
  }
  if (target.route.hops.empty() && !wanted.hops.empty()) return std::nullopt;
  std::ranges::sort(target.route.hops);
  return std::pair(RouteKey{vrf != nullptr ? vrf->vrf_table.value() : main_table, wanted.prefix},
                   std::move(target));
}

Targets targets_of(const Pass& pass) {
  Targets targets;
  for (const WantedRoute& wanted : pass.wanted.routes) {
    auto resolved = resolve(pass, wanted);
    if (resolved) targets.emplace(RouteId{resolved->first, wanted.metric}, resolved->second);
  }
  // Without these, the host would go on to look in the main table.
  for (const std::string& name : pass.wanted.vrfs) {
    const Netdev* vrf = pass.vrf(name);
    for (const Family family : {Family::ipv4, Family::ipv6}) {
      if (vrf == nullptr || (family == Family::ipv6 && !pass.links.has_ipv6())) continue;
      targets.emplace(
          RouteId{{vrf->vrf_table.value(), {IpAddress::any(family), 0}}, last_resort_metric},
          Target{name,
                 {Route::Type::unreachable, last_resort_metric, own_protocol},
                 pass.scope.loss_of(name) != Loss::none});
    }
  }
  for (const auto& [key, route] : subnet_routes(pass.shared_subnets)) {
    targets.emplace(RouteId{key, route.metric}, Target{"host", route, true});
  }
  return targets;
}

// Which routes of our protocol are this daemon's, where several share the namespace.
class Ownership {
 public:
  explicit Ownership(const Pass& pass) : pass_(pass), is_alone_(!pass.has_other_owner()) {
    for (const auto& [name, netdev] : pass.inventory) {
      if (netdev.mark && netdev.mark->owner == pass.owner) own_links_.insert(netdev.ifindex());
    }
  }

  bool covers(const RouteId& id, const Route& route) const {
    if (is_alone_ || pass_.claims.routes.contains(id)) return true;
    return !route.hops.empty() && own_links_.contains(route.hops[0].ifindex);
  }

 private:
  const Pass& pass_;
  bool is_alone_;
  std::set<int> own_links_;
};

bool is_same(const Route& listed, const Route& wanted) {
  return listed.type == wanted.type && listed.hops == wanted.hops;
}

// Others may have routes of the same metric, so ours is not replaced: the new is added, and then
// the old removed.
void mend_ipv4_route(Pass& pass, const RouteKey& key, const Target& target,
                     const std::vector<Route>& listed) {
  const auto is_right = [&](const Route& route) { return is_same(route, target.route); };
  if (std::ranges::all_of(listed, is_right)) return;
  pass.mend(target.subject, fmt::format("the route to {} is not the file's", key.prefix), [&] {
    if (std::ranges::none_of(listed, is_right)) {
      pass.links.append_route(key.table, key.prefix, target.route);
    }
    for (const Route& route : listed) {
      if (!is_right(route)) pass.links.remove_route(key.table, key.prefix, route);
    }
  });
}

// Each hop is a route to the kernel, which lists those of others with ours but will not remove them
// under our protocol.
void mend_ipv6_route(Pass& pass, const RouteKey& key, const Target& target,
                     const std::vector<Route>& listed) {
  const std::string evidence = fmt::format("the route to {} is not the file's", key.prefix);
  if (target.route.discards() || listed[0].discards()) {
    if (is_same(listed[0], target.route)) return;
    pass.mend(target.subject, evidence,
              [&] { pass.links.replace_route(key.table, key.prefix, target.route); });
    return;
  }
  const auto alone = [&](const Hop& hop) {
    return Route{.metric = target.route.metric, .hops = {hop}};
  };
  std::vector<Hop> hops;
  for (const Route& route : listed) hops.insert(hops.end(), route.hops.begin(), route.hops.end());
  const auto is_in = [](const std::vector<Hop>& some, const Hop& hop) {
    return std::ranges::any_of(some, [&](const Hop& other) {
      return other.ifindex == hop.ifindex && other.gateway == hop.gateway;
    });
  };
  for (const Hop& hop : target.route.hops) {
    if (is_in(hops, hop)) continue;
    pass.mend(target.subject, evidence,
              [&] { pass.links.append_route(key.table, key.prefix, alone(hop)); });
  }
  for (const Hop& hop : hops) {
    if (is_in(target.route.hops, hop)) continue;
    pass.attempt([&] { pass.links.remove_route(key.table, key.prefix, alone(hop)); });
  }
}

// The host's own route of the same metric comes first, and is no drift.
void forget_those_taken(Targets& missing) {
  read_routes(0,
              [&](const RouteKey& key, const Route& route) { missing.erase({key, route.metric}); });
}

}  // namespace

void mend_routes(Pass& pass) {
  std::map<RouteId, std::vector<Route>> listed;
  read_routes(own_protocol, [&](const RouteKey& key, const Route& route) {
    listed[{key, route.metric}].push_back(route);
  });
  const Targets targets = targets_of(pass);
  Targets missing;
  for (const auto& entry : targets) {
    const RouteKey& key = entry.first.first;
    const Target& target = entry.second;
    const auto found = listed.find(entry.first);
    if (!target.is_due) continue;
    if (found == listed.end()) {
      missing.insert(entry);
    } else {
      (key.prefix.address.is_v4() ? mend_ipv4_route : mend_ipv6_route)(pass, key, target,
                                                                       found->second);
    }
  }
  if (pass.only_looks && !missing.empty()) forget_those_taken(missing);
  for (const auto& entry : missing) {
    const RouteKey& key = entry.first.first;
    pass.restore(entry.second.subject, fmt::format("the route to {} is missing", key.prefix), [&] {
      if (pass.links.add_route(key.table, key.prefix, entry.second.route)) return;
      log::info("the host already has a route to {} with that metric, and keeps it", key.prefix);
    });
  }

  const Ownership ownership(pass);
  for (const auto& entry : listed) {
    const RouteKey& key = entry.first.first;
    const bool is_due = pass.scope.is_everything || is_subnet_table(key.table);
    if (!is_due || targets.contains(entry.first)) continue;
    for (const Route& route : entry.second) {
      if (!ownership.covers(entry.first, route)) continue;
      pass.mend("host", fmt::format("the file does not have our route to {}", key.prefix),
                [&] { pass.links.remove_route(key.table, key.prefix, route); });
    }
  }
  if (pass.only_looks) return;
  pass.claims.routes.clear();
  for (const auto& [id, target] : targets) {
    if (target.route.discards()) pass.claims.routes.insert(id);
  }
}

}  // namespace ipoib::kernel
