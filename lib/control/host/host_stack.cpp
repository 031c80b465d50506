#include "control/host/host_stack.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"

namespace ipoib {
namespace {

constexpr uint32_t first_vrf_table = 1001;

FibEntry::Kind kind_of(kernel::Route::Type type) {
  using Type = kernel::Route::Type;
  switch (type) {
    case Type::unicast: return FibEntry::Kind::kernel;
    case Type::local: return FibEntry::Kind::local;
    case Type::broadcast: return FibEntry::Kind::broadcast;
    case Type::blackhole: return FibEntry::Kind::blackhole;
    case Type::unreachable: return FibEntry::Kind::unreachable;
    case Type::prohibit: return FibEntry::Kind::prohibit;
  }
  return FibEntry::Kind::none;
}

// Interface-local groups never reach a link.
bool is_on_link_group(const IpAddress& group) {
  return group.is_v4() || (group.bytes[1] & 0xf) > 1;
}

}  // namespace

HostStack::HostStack(EventLoop& loop, const Instant& now, NextHopGroups& next_hop_groups,
                     Vrf& default_vrf)
    : now_(now),
      groups_(next_hop_groups),
      mirror_(*this),
      watch_(loop, mirror_.fd(), [this] { mirror_.process(now_); }),
      tables_{{kernel::main_table, {&default_vrf, {.table = kernel::main_table}}}} {}

const kernel::Vrf& HostStack::device_of(Vrf& vrf) {
  for (const auto& [table, mirrored] : tables_) {
    if (mirrored.vrf == &vrf) return mirrored.device;
  }
  const kernel::Vrf device = links_.add_vrf(vrf.name(), first_vrf_table);
  // A VRF that was already there may have routes, which the mirror reported before it mattered.
  mirror_.report_again(device.table);
  return tables_.emplace(device.table, MirroredVrf{&vrf, device}).first->second.device;
}

uint32_t HostStack::table_of(const Vrf& vrf) const {
  return std::ranges::find(tables_, &vrf, [](const auto& entry) { return entry.second.vrf; })
      ->first;
}

void HostStack::forget(const Vrf& vrf) {
  std::erase_if(tables_, [&](const auto& entry) {
    if (entry.second.vrf == &vrf) links_.remove_vrf(entry.second.device);
    return entry.second.vrf == &vrf;
  });
}

void HostStack::attach(HostInterface& host, Interface& interface, Vrf& vrf) {
  host.start(interface, device_of(vrf).ifindex);
  hosts_.emplace(host.ifindex(), &host);
  mirror_.watch(host.ifindex());
}

void HostStack::detach(const HostInterface& host) {
  if (hosts_.erase(host.ifindex()) != 0) mirror_.unwatch(host.ifindex());
}

// Routes by the NIC get the engine's next hops only while it is attached, so the FIB is read again.
void HostStack::attach(SharedLink& shared) {
  SharedInterface& interface = shared.interface();
  shared_.emplace(interface.ifindex(), &shared);
  for (const IpPrefix& own : mirror_.addresses_of(interface.ifindex())) interface.add_address(own);
  mirror_.report_again(kernel::main_table);
}

void HostStack::detach(const SharedLink& shared) {
  shared.interface().stop_diverting();
  shared_.erase(shared.interface().ifindex());
  mirror_.report_again(kernel::main_table);
}

void HostStack::set_routes(const std::vector<FileRoute>& routes) {
  std::map<RouteId, kernel::Route> wanted;
  for (const FileRoute& file : routes) {
    wanted.emplace(RouteId{{table_of(*file.vrf), file.prefix}, file.route.metric}, file.route);
  }
  for (const auto& [id, route] : wanted) {
    const auto known = installed_.find(id);
    if (known != installed_.end() && known->second == route) continue;
    try {
      links_.add_route(id.first.table, id.first.prefix, route);
    } catch (const kernel::RouteTaken& taken) {
      log::info("{}, and keeps it", taken.what());
    }
    installed_.insert_or_assign(id, route);
  }
  std::erase_if(installed_, [&](const auto& entry) {
    const auto& [key, metric] = entry.first;
    if (wanted.contains(entry.first)) return false;
    links_.remove_route(key.table, key.prefix, metric);
    return true;
  });
}

void HostStack::reinstall_routes(int ifindex) {
  for (const auto& [id, route] : installed_) {
    if (std::ranges::count(route.hops, ifindex, &kernel::Hop::ifindex) == 0) continue;
    try {
      links_.add_route(id.first.table, id.first.prefix, route);
    } catch (const Error& error) {
      return log::warning("{}", error.what());
    }
  }
}

void HostStack::advance(bool draining) {
  for (const auto& [ifindex, host] : hosts_) host->advance(draining);
  if (kernel_ipoib_.advance()) {
    for (const auto& [table, mirrored] : tables_) mirror_.report_again(table);
  }
  mirror_.advance(now_);
  if (!mirror_.has_caught_up()) return;
  for (const auto& [ifindex, shared] : shared_) shared->interface().on_routes_mirrored();
}

HostInterface* HostStack::find(int ifindex) const {
  const auto found = hosts_.find(ifindex);
  return found == hosts_.end() ? nullptr : found->second;
}

Interface* HostStack::interface_of(int ifindex) const {
  if (const HostInterface* host = find(ifindex)) return &host->interface();
  const auto shared = shared_.find(ifindex);
  return shared == shared_.end() ? nullptr : &shared->second->interface();
}

void HostStack::on_link(const kernel::Link& link) {
  kernel_ipoib_.on_link(link);
  HostInterface* host = find(link.ifindex);
  if (host != nullptr && host->on_link(link)) reinstall_routes(link.ifindex);
  const auto shared = shared_.find(link.ifindex);
  if (shared != shared_.end() && shared->second->on_link(link)) reinstall_routes(link.ifindex);
}

void HostStack::on_address(int ifindex, const IpPrefix& address, bool added) {
  kernel_ipoib_.on_address(ifindex, address, added);
  Interface* interface = interface_of(ifindex);
  if (interface == nullptr) return;
  added ? interface->add_address(address) : interface->remove_address(address);
}

void HostStack::on_membership(int ifindex, const IpAddress& group, bool joined) {
  HostInterface* host = find(ifindex);
  if (host == nullptr || !is_on_link_group(group)) return;
  joined ? host->interface().join(group) : host->interface().leave(group);
}

void HostStack::on_route(uint32_t table, const IpPrefix& prefix,
                         const std::optional<kernel::Route>& route) {
  const bool is_local = table == kernel::local_table;
  const auto mirrored = tables_.find(is_local ? kernel::main_table : table);
  if (mirrored == tables_.end()) return;
  const RouteSource source = is_local ? RouteSource::kernel_local : RouteSource::kernel;
  Vrf& vrf = *mirrored->second.vrf;
  route ? vrf.set(prefix, translate(prefix, *route, source)) : vrf.erase(prefix, source);
}

Route HostStack::translate(const IpPrefix& prefix, const kernel::Route& route, RouteSource source) {
  Route translated{source, route.metric, kind_of(route.type)};
  if (route.type != kernel::Route::Type::unicast) return translated;
  std::vector<RouteHop> hops;
  for (const kernel::Hop& hop : route.hops) {
    if (Interface* interface = interface_of(kernel_ipoib_.engine_hop(prefix, hop).ifindex)) {
      hops.push_back({interface, hop.gateway, hop.weight});
    }
  }
  if (!hops.empty()) translated.via = groups_.get(hops);
  return translated;
}

}  // namespace ipoib
