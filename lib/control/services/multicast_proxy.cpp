#include "control/services/multicast_proxy.hpp"

#include <algorithm>

namespace ipoib {
namespace {

// The routes are rebuilt whole, so a larger table is rebuilt less often.
constexpr Duration rest_per_listener = 20us;

std::optional<IpAddress> address_of(const Interface& interface, Family family) {
  if (!interface.is_up()) return std::nullopt;
  return family == Family::ipv4 ? interface.preferred_address(family) : interface.link_local();
}

}  // namespace

MulticastProxy::MulticastProxy(Context& context, Topology& topology,
                               const config::MulticastProxy& settings)
    : now_(context.now()),
      injector_(context.injector()),
      drops_(context.drops()),
      rcu_(context.tables().rcu),
      settings_(settings),
      upstream_(*topology.find(settings.upstream)->interface),
      reporters_{make_reporter(context.random()), make_reporter(context.random())} {
  for (const Family family : {Family::ipv4, Family::ipv6}) {
    upstream_.join(all_hosts(family));
    for (const std::string& name : settings.downstream) {
      add_downstream(*topology.find(name)->interface, family);
    }
  }
  publish();
}

MulticastProxy::~MulticastProxy() {
  for (const Downstream& link : downstream_) {
    for (const auto group : {all_hosts, all_routers, all_membership_routers}) {
      link.interface.leave(group(link.family));
    }
  }
  for (const auto& [group, users] : joined_upstream_) upstream_.leave(group);
  for (const Family family : {Family::ipv4, Family::ipv6}) upstream_.leave(all_hosts(family));
}

services::Reporter MulticastProxy::make_reporter(uint64_t seed) {
  return {[this](const MembershipMessage& report) { send(upstream_, report); }, seed};
}

void MulticastProxy::add_downstream(Interface& interface, Family family) {
  for (const auto group : {all_hosts, all_routers, all_membership_routers}) {
    interface.join(group(family));
  }
  services::Querier querier(
      {.send = [this, &interface](const MembershipMessage& query) { send(interface, query); },
       .changed = [this](const services::Channel& channel,
                         bool wanted) { on_channel(channel, wanted); },
       .carries =
           [this](const IpAddress& group) {
             return MulticastRoutes::covers(settings_.groups, group);
           }});
  downstream_.push_back({interface, family, std::move(querier)});
}

bool MulticastProxy::is_downstream(const Interface& interface) const {
  return std::ranges::any_of(downstream_,
                             [&](const Downstream& link) { return &link.interface == &interface; });
}

void MulticastProxy::send(const Interface& interface, const MembershipMessage& message) {
  injector_.originate(interface.id(), message.write(), Injection::Action::send_on_link);
}

void MulticastProxy::on_message(const Interface& interface, Bytes packet) {
  const auto message = MembershipMessage::parse(packet);
  if (!message) return drops_.count_on(interface.id(), Drop::bad_membership_message);
  const Family family = message->source.family();
  if (&interface == &upstream_) reporters_.at(size_t(family)).on_message(*message, now_);
  for (Downstream& link : downstream_) {
    if (&link.interface != &interface || link.family != family) continue;
    if (!link.querier.on_message(*message, now_)) {
      drops_.count_on(interface.id(), Drop::membership_table_full);
    }
  }
}

void MulticastProxy::on_channel(const services::Channel& channel, bool wanted) {
  const IpAddress& group = channel.first;
  reporters_.at(size_t(group.family())).change(channel, wanted, now_);
  is_stale_ = true;
  if (wanted && ++joined_upstream_[group] == 1) upstream_.join(group);
  if (!wanted && --joined_upstream_.at(group) == 0) {
    joined_upstream_.erase(group);
    upstream_.leave(group);
  }
}

void MulticastProxy::advance() {
  const Instant now = now_;
  uint64_t group_changes = upstream_.group_changes();
  for (Downstream& link : downstream_) {
    link.querier.set_address(address_of(link.interface, link.family), now);
    link.querier.advance(now);
    is_stale_ |= link.forwards != link.querier.forwards(now);
    link.forwards = link.querier.forwards(now);
    group_changes += link.interface.group_changes();
  }
  for (const Family family : {Family::ipv4, Family::ipv6}) {
    services::Reporter& reporter = reporters_.at(size_t(family));
    reporter.set_address(address_of(upstream_, family), now);
    reporter.advance(now);
  }
  is_stale_ |= std::exchange(group_changes_, group_changes) != group_changes;
  if (is_stale_ && now >= next_publication_ && !rcu_.is_congested()) publish();
}

// The kernel gets only what it has joined, and not every stream that passes.
void MulticastProxy::list_own_host(const Interface& interface, MulticastRoutes& routes) const {
  for (const auto& [group, users] : interface.groups()) {
    const bool is_only_ours =
        &interface == &upstream_ && users == 1 && joined_upstream_.contains(group);
    if (is_routable_group(group) && !is_only_ours) {
      routes.own_host.push_back({group, IpAddress::any(group.family()), interface.id()});
    }
  }
}

void MulticastProxy::publish() {
  auto routes = std::make_shared<MulticastRoutes>();
  routes->upstream = upstream_.id();
  routes->groups = settings_.groups;
  list_own_host(upstream_, *routes);
  for (const Downstream& link : downstream_) {
    const InterfaceId id = link.interface.id();
    if (!routes->downstream[id]) list_own_host(link.interface, *routes);
    routes->downstream[id] = true;
    routes->elected.at(size_t(link.family))[id] = link.forwards;
    for (const auto& [channel, lapses] : link.querier.channels()) {
      routes->listeners.push_back({channel.first, channel.second, id});
    }
  }
  std::ranges::sort(routes->listeners);
  std::ranges::sort(routes->own_host);
  is_stale_ = false;
  next_publication_ = now_ + rest_per_listener * std::ssize(routes->listeners);
  published_.store(routes.get(), std::memory_order_release);
  const size_t entries = routes->listeners.size() + routes->own_host.size();
  rcu_.retire([old = std::exchange(routes_, routes)] {},
              sizeof *routes + entries * sizeof routes->listeners[0]);
}

}  // namespace ipoib
