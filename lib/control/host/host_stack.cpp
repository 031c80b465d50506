#include "control/host/host_stack.hpp"

#include <algorithm>
#include <set>

namespace ipoib {
namespace {

FibEntry::Kind kind_of(kernel::Route::Type type) {
  using Type = kernel::Route::Type;
  switch (type) {
    case Type::unicast: return FibEntry::Kind::kernel;
    case Type::local: return FibEntry::Kind::local;
    case Type::broadcast: return FibEntry::Kind::broadcast;
    case Type::blackhole: return FibEntry::Kind::blackhole;
    case Type::unreachable: return FibEntry::Kind::unreachable;
    case Type::prohibit: return FibEntry::Kind::prohibit;
    case Type::throw_route: return FibEntry::Kind::none;
  }
  return FibEntry::Kind::none;
}

}  // namespace

HostStack::HostStack(EventLoop& loop, const Instant& now, const Rcu& rcu,
                     NextHopGroups& next_hop_groups, bool takes_over)
    : now_(now),
      rcu_(rcu),
      groups_(next_hop_groups),
      mirror_(std::make_unique<kernel::Mirror>(static_cast<kernel::Listener&>(*this))),
      watch_(loop, mirror_->fd(), [this] { mirror_->process(now_); }),
      carriers_(loop, takes_over) {}

void HostStack::follow(Vrf& vrf, Table table) {
  if (!tables_.insert_or_assign(table.id, Followed{&vrf, table.ifindex}).second) return;
  // The mirror may have reported its routes before they mattered.
  mirror_->report_again(table.id);
  if (table.id == kernel::main_table) mirror_->report_again(kernel::local_table);
}

void HostStack::unfollow(const Vrf& vrf) {
  std::erase_if(tables_, [&](const auto& entry) { return entry.second.vrf == &vrf; });
}

std::optional<uint32_t> HostStack::table_of(const Vrf& vrf) const {
  for (const auto& [table, followed] : tables_) {
    if (followed.vrf == &vrf) return table;
  }
  return std::nullopt;
}

void HostStack::attach(HostInterface& host) {
  // The interface may have had another TAP.
  const std::vector<IpPrefix> addresses = mirror_->addresses_of(host.ifindex());
  for (const IpPrefix& old : std::set(host.interface().addresses())) {
    if (std::ranges::count(addresses, old) == 0) host.interface().remove_address(old);
  }
  hosts_.emplace(host.ifindex(), &host);
  mirror_->watch(host.ifindex());
  mirror_->report_again_by(host.ifindex());
}

void HostStack::detach(const HostInterface& host) {
  if (hosts_.erase(host.ifindex()) != 0) mirror_->unwatch(host.ifindex());
}

void HostStack::attach(SharedInterface& shared) {
  if (!shared_.try_emplace(shared.ifindex(), Shared{&shared}).second) return;
  mirror_->report_again_by(shared.ifindex());
}

// Routes by the NIC have the engine's next hops only while it is attached.
void HostStack::detach(SharedInterface& shared) {
  shared.stop_diverting();
  if (shared_.erase(shared.ifindex()) != 0) mirror_->report_again_by(shared.ifindex());
}

void HostStack::advance(bool draining) {
  carriers_.advance(hosts_, draining, is_settled_, now_);
  const kernel::KernelIpoib::News news = kernel_ipoib_.take_news();
  if (news.needs_repair) damage();
  if (news.hops_changed) {
    for (const int ifindex : kernel_ipoib_.ifindexes()) mirror_->report_again_by(ifindex);
  }
  // Behind a stuck worker, changing routes would use up the FIB's nodes. The mirror catches up
  // later.
  if (std::exchange(is_paused_, rcu_.is_congested()) != rcu_.is_congested()) {
    watch_.set_events(is_paused_ ? 0 : uint32_t{EPOLLIN});
  }
  mirror_->advance(now_);
  if (!mirror_->has_caught_up()) return;
  is_settled_ = true;
  for (const auto& [ifindex, shared] : shared_) shared.interface->on_routes_mirrored();
  // It was deleted before it was attached.
  for (const auto& [ifindex, host] : hosts_) {
    if (!host->has_been_reported()) damage();
  }
}

HostInterface* HostStack::find(int ifindex) const {
  const auto found = hosts_.find(ifindex);
  return found == hosts_.end() ? nullptr : found->second;
}

Interface* HostStack::interface_of(int ifindex) const {
  if (const HostInterface* host = find(ifindex)) return &host->interface();
  const auto shared = shared_.find(ifindex);
  return shared == shared_.end() ? nullptr : shared->second.interface;
}

void HostStack::on_link(const kernel::Link& link) {
  kernel_ipoib_.on_link(link);
  if (HostInterface* host = find(link.ifindex)) {
    const kernel::Loss loss = host->on_link(link);
    if (loss != kernel::Loss::none) damage().note(host->settings().name, loss);
  }
  if (const auto found = shared_.find(link.ifindex); found != shared_.end()) {
    Shared& shared = found->second;
    const kernel::Link before = std::exchange(shared.reported, link).value_or(link);
    const kernel::Loss loss = kernel::loss_between(before, link);
    if (loss != kernel::Loss::none) damage().note(shared.interface->device(), loss);
  }
  const auto is_its_vrf = [&](const auto& entry) { return entry.second.ifindex == link.ifindex; };
  if (link.gone && std::ranges::any_of(tables_, is_its_vrf)) damage();
}

void HostStack::on_address(int ifindex, const IpPrefix& address, bool added) {
  kernel_ipoib_.on_address(ifindex, address, added);
  Interface* interface = interface_of(ifindex);
  if (interface == nullptr) return;
  added ? interface->add_address(address) : interface->remove_address(address);
}

void HostStack::on_membership(int ifindex, const IpAddress& group, bool joined) {
  if (HostInterface* host = find(ifindex)) host->on_membership(group, joined);
}

void HostStack::on_router(int /*ifindex*/, const IpAddress& /*gateway*/, bool /*used*/) {}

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
