#include "linux/network_state.hpp"

#include <algorithm>

#include "protocol/wire/ip.hpp"

// The functions named in the comments are Linux's, in net/ipv4/fib_frontend.c, fib_semantics.c and
// nexthop.c, and in net/ipv6/addrconf.c and route.c.
namespace ipoib::kernel {
namespace {

using Effect = RouteStore::Effect;

// Whether that has changed any.
bool set_dead(ListedRoute& route, int ifindex, bool is_dead) {
  bool has_changed = false;
  for (ListedHop& listed : route.hops) {
    if (listed.hop.ifindex != ifindex) continue;
    has_changed |= std::exchange(listed.is_dead, is_dead) != is_dead;
  }
  return has_changed;
}

// fib_sync_down_dev() and fib6_ifdown(): a route goes with its last live hop.
Effect kill_hops(ListedRoute& route, int ifindex) {
  const bool has_changed = set_dead(route, ifindex, true);
  if (std::ranges::all_of(route.hops, &ListedHop::is_dead)) return Effect::removed;
  return has_changed ? Effect::changed : Effect::none;
}

// The same, for a link that is unregistered. IPv4 removes the whole of a multipath route.
Effect remove_hops(RouteInfo& info, int ifindex) {
  std::vector<ListedHop>& hops = info.route.hops;
  const auto is_by_it = [&](const ListedHop& listed) { return listed.hop.ifindex == ifindex; };
  if (std::erase_if(hops, is_by_it) == 0) return Effect::none;
  return hops.empty() || info.family == Family::ipv4 ? Effect::removed : Effect::changed;
}

bool has_ipv6(const Link& link) { return link.mtu >= least_ipv6_mtu; }

// addrconf_notify() waits for this before it calls rt6_sync_up().
bool is_ready_for_ipv6(const LinkReport& report) {
  return report.is_running && has_ipv6(report.link);
}

NetworkState::Consequence derived_if(bool condition) {
  return condition ? NetworkState::Consequence::derived : NetworkState::Consequence::none;
}

}  // namespace

NetworkState::Consequence NetworkState::update(const LinkReport& report) {
  const Link& link = report.link;
  const int ifindex = link.ifindex;
  if (link.gone) {
    if (links_.links.erase(ifindex)) listener_.on_link(link);
    links_with_doubtful_hops_.erase(ifindex);
    remove_nexthops_on(ifindex);
    routes_.edit(Dependency::on_link(ifindex),
                 [ifindex](RouteInfo& info) { return remove_hops(info, ifindex); });
    return Consequence::derived;
  }
  const auto before = links_.links.set(ifindex, report);
  if (!before || before->link != link) listener_.on_link(link);
  // nh_netdev_event(). A carrier can come and go between two notifications, so any will do.
  const bool had_nexthops = !report.has_carrier && remove_nexthops_on(ifindex);
  // A dormant link shows no carrier before the kernel has acted, and it may be back by then.
  if (had_nexthops && link.up && report.is_dormant) return Consequence::unknown;
  return std::max(derived_if(had_nexthops), follow_link(before.value_or(report), report));
}

NetworkState::Consequence NetworkState::follow_link(const LinkReport& before,
                                                    const LinkReport& now) {
  const int ifindex = now.link.ifindex;
  const Dependency dependency = Dependency::on_link(ifindex);
  bool has_acted = before.link.up != now.link.up;
  if (before.link.up && !now.link.up) {
    routes_.edit(dependency, [ifindex](RouteInfo& info) {
      const bool stays = info.family == Family::ipv4 && info.route.has_host_scope;
      return stays ? Effect::none : kill_hops(info.route, ifindex);
    });
  }
  if (has_ipv6(before.link) && !has_ipv6(now.link)) {
    has_acted = true;
    routes_.edit(dependency, [ifindex](RouteInfo& info) {
      return info.family == Family::ipv6 ? remove_hops(info, ifindex) : Effect::none;
    });
  }
  if (!before.link.up && now.link.up) revive_hops(Family::ipv4, ifindex);
  if (!is_ready_for_ipv6(before) && is_ready_for_ipv6(now)) revive_hops(Family::ipv6, ifindex);

  bool is_unknown = false;
  for (const Family family : {Family::ipv4, Family::ipv6}) {
    const bool has_changed = family == Family::ipv4 ? before.has_carrier != now.has_carrier
                                                    : before.is_running != now.is_running;
    if (has_changed && links_.ignores_linkdown(family, ifindex)) {
      is_unknown |= review_ignored_hops(family, ifindex);
    }
  }
  // Joining or leaving a VRF flushes routes and cycles the link. It is rare once there are routes.
  is_unknown |= before.link.master != now.link.master && routes_.is_used(dependency);
  return is_unknown ? Consequence::unknown : derived_if(has_acted);
}

// fib_sync_up() and rt6_sync_up().
void NetworkState::revive_hops(Family family, int ifindex) {
  if (family == Family::ipv4) links_with_doubtful_hops_.erase(ifindex);
  routes_.edit(Dependency::on_link(ifindex), [family, ifindex](RouteInfo& info) {
    const bool has_changed = info.family == family && set_dead(info.route, ifindex, false);
    return has_changed ? Effect::changed : Effect::none;
  });
}

// True if only a dump can tell which hops are alive now.
bool NetworkState::review_ignored_hops(Family family, int ifindex) {
  routes_.edit(Dependency::on_link(ifindex), [family](const RouteInfo& info) {
    return info.family == family ? Effect::changed : Effect::none;
  });
  return family == Family::ipv4 && !links_.is_ignored(family, ifindex) &&
         links_with_doubtful_hops_.erase(ifindex) != 0;
}

NetworkState::Consequence NetworkState::update(const AddressReport& report,
                                               bool has_every_address) {
  const int ifindex = report.ifindex;
  const LinkStore::Address key{ifindex, report.address, report.peer};
  const bool had_it = links_.has_address(ifindex, report.address);
  const bool had_ipv4 = links_.has_ipv4_address(ifindex);
  report.gone ? void(links_.addresses.erase(key)) : void(links_.addresses.set(key, {}));
  if (had_it != links_.has_address(ifindex, report.address)) {
    listener_.on_address(ifindex, report.address, !had_it);
  }

  // fib_inetaddr_event(): only the first and the last address matter to the link's hops.
  if (!report.address.address.is_v4()) return derived_if(report.gone && forget_source(report));
  if (report.gone && !has_every_address) return Consequence::unknown;
  if (had_ipv4 == links_.has_ipv4_address(ifindex)) return Consequence::none;
  if (report.gone) {
    routes_.edit(Dependency::on_link(ifindex), [ifindex](RouteInfo& info) {
      return info.family == Family::ipv4 ? kill_hops(info.route, ifindex) : Effect::none;
    });
  } else if (const LinkReport* link = links_.links.find(ifindex);
             link != nullptr && link->link.up) {
    revive_hops(Family::ipv4, ifindex);
  }
  return Consequence::derived;
}

// rt6_remove_prefsrc(). Returns whether any route has it.
bool NetworkState::forget_source(const AddressReport& report) {
  const IpAddress source = report.address.address;
  routes_.edit(Dependency::on_source(source), [source](RouteInfo& info) {
    if (info.route.source != source || info.route.nexthop_id != 0) return Effect::none;
    info.route.source.reset();
    return Effect::changed;
  });
  return routes_.is_used(Dependency::on_source(source));
}

NetworkState::Consequence NetworkState::update(const LinkdownReport& report) {
  const std::pair key(report.family, report.ifindex);
  const bool has_changed =
      report.is_ignored ? !links_.ignoring.set(key, {}) : links_.ignoring.erase(key);
  if (!has_changed) return Consequence::none;
  // devinet_copy_dflt_conf() gives it to some links, without a notification.
  if (report.ifindex == LinkdownReport::by_default) return Consequence::unknown;
  bool is_unknown = false;
  for (const int* next = links_.links.lower_bound(0); next != nullptr;
       next = links_.links.upper_bound(*next)) {
    if (report.ifindex != *next && report.ifindex != LinkdownReport::all_links) continue;
    if (!links_.links.find(*next)->is_running)
      is_unknown |= review_ignored_hops(report.family, *next);
  }
  return is_unknown ? Consequence::unknown : Consequence::none;
}

NetworkState::Consequence NetworkState::update(const NexthopReport& report) {
  if (report.gone) {
    remove_nexthop(report.id);
    return Consequence::derived;
  }
  const auto before = nexthops_.set(report.id, report.nexthop);
  if (before == report.nexthop) return Consequence::none;
  routes_.routers().add(report.nexthop.hop.hop);
  if (before) routes_.routers().remove(before->hop.hop);
  review_nexthop(report.id, Effect::changed);
  if (!before) return Consequence::none;
  // A route through a blackhole object was listed with that type in place of its own.
  const Nexthop* sole =
      before->members.size() == 1 ? nexthops_.find(before->members[0].id) : nullptr;
  const bool was_blackhole = before->blackhole || (sole != nullptr && sole->blackhole);
  return was_blackhole && routes_.is_editing() ? Consequence::unknown : Consequence::none;
}

void NetworkState::review_nexthop(uint32_t id, Effect effect) {
  NexthopStore::Ids ids = nexthops_.groups_with(id);
  ids.push_back(id);
  for (const uint32_t each : ids) {
    routes_.edit(Dependency::on_nexthop(each), [effect](const RouteInfo&) { return effect; });
  }
}

// As in Linux, its routes go too, and so does a group that has no other member.
void NetworkState::remove_nexthop(uint32_t id) {
  if (const Nexthop* gone = nexthops_.find(id)) routes_.routers().remove(gone->hop.hop);
  nexthops_.erase(id);
  routes_.edit(Dependency::on_nexthop(id), [](const RouteInfo&) { return Effect::removed; });
  for (const uint32_t group_id : nexthops_.groups_with(id)) {
    const Nexthop* known = nexthops_.find(group_id);
    if (known == nullptr) continue;
    Nexthop group = *known;
    std::erase_if(group.members, [id](const Nexthop::Member& member) { return member.id == id; });
    if (group.members.empty()) {
      remove_nexthop(group_id);
    } else {
      nexthops_.set(group_id, group);
      review_nexthop(group_id, Effect::changed);
    }
  }
}

// Whether there were any.
bool NetworkState::remove_nexthops_on(int ifindex) {
  const NexthopStore::Ids ids = nexthops_.on_link(ifindex);
  for (const uint32_t id : ids) remove_nexthop(id);
  return !ids.empty();
}

NetworkState::Consequence NetworkState::update(RouteReport report, bool is_dumped) {
  ListedRoute& route = report.route;
  const RouteKey key = report.key;
  const bool is_removed = report.action == RouteReport::Action::remove;
  const bool lacks_nexthop =
      !is_removed && route.nexthop_id != 0 && nexthops_.find(route.nexthop_id) == nullptr;
  const bool ends_address = is_removed && route.type == Route::Type::local &&
                            key.prefix.address.is_v4() && key.prefix.length == 32;
  const int ifindex = route.hops.empty() ? 0 : route.hops.front().hop.ifindex;
  discount_ignored_hops(key.prefix.address.family(), route);
  is_dumped ? routes_.add_dumped(std::move(report)) : routes_.apply(std::move(report));
  if (lacks_nexthop) return Consequence::unknown;
  return derived_if(ends_address && remove_routes_from(key, ifindex));
}

// The kernel lists as dead a hop that it only ignores, and that will be back with the carrier.
void NetworkState::discount_ignored_hops(Family family, ListedRoute& route) {
  for (ListedHop& listed : route.hops) {
    const int ifindex = listed.hop.ifindex;
    if (!listed.is_dead || !links_.ignores_linkdown(family, ifindex)) continue;
    const LinkReport* link = links_.links.find(ifindex);
    if (link == nullptr || !link->link.up) continue;
    // It may instead have died with the link's last address.
    if (family == Family::ipv4 && route.hops.size() > 1 && !links_.has_ipv4_address(ifindex)) {
      if (link->has_carrier) continue;
      links_with_doubtful_hops_.insert(ifindex);
    }
    listed.is_dead = false;
  }
}

// fib_del_ifaddr(): after an address's local route go the routes that have it as their source,
// unless it is still local. Only those of the main table, or of its VRF. Newer kernels announce
// them.
bool NetworkState::remove_routes_from(const RouteKey& local, int ifindex) {
  const IpAddress& source = local.prefix.address;
  if (links_.has_address(ifindex, source) || routes_.is_local(local.table, source)) return false;
  const uint32_t table = local.table == local_table ? main_table : local.table;
  routes_.edit(Dependency::on_source(source), [table](const RouteInfo& info) {
    return info.table == table && info.family == Family::ipv4 ? Effect::removed : Effect::none;
  });
  return true;
}

void NetworkState::report_the_rest() {
  routes_.routers().report(listener_);
  if (const auto rules = rules_.take_news()) listener_.on_rules(*rules);
}

void NetworkState::report_again_by(int ifindex) {
  if (const LinkReport* report = links_.links.find(ifindex)) listener_.on_link(report->link);
  for (const IpPrefix& own : links_.addresses_of(ifindex)) listener_.on_address(ifindex, own, true);
  routes_.routers().report_again_by(ifindex, listener_);
  routes_.edit(Dependency::on_link(ifindex), [](const RouteInfo&) { return Effect::repeated; });
  for (const uint32_t id : nexthops_.on_link(ifindex)) review_nexthop(id, Effect::repeated);
}

}  // namespace ipoib::kernel
