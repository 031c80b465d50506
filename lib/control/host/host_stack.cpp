#include "control/host/host_stack.hpp"

#include <algorithm>
#include <set>

#include "control/routing/kernel_route.hpp"

namespace ipoib {

HostStack::HostStack(EventLoop& loop, const Instant& now, Tables& tables,
                     NextHopGroups& next_hop_groups, Drops& drops, bool takes_over)
    : now_(now),
      rcu_(tables.rcu),
      groups_(next_hop_groups),
      routing_(tables),
      mirror_(std::make_unique<kernel::Mirror>(static_cast<kernel::Listener&>(*this))),
      watch_(loop, mirror_->fd(), [this] { mirror_->process(now_); }),
      carriers_(loop, takes_over),
      neighbours_(loop, now, next_hop_groups),
      answers_(loop, now, kernel_ipoib_, routing_),
      link_settings_(loop, hosts_, drops) {}

void HostStack::follow(Vrf& vrf, Table table) {
  if (!routing_.tables().follow(vrf, table.id, table.ifindex)) return;
  // The mirror may have reported its routes before they mattered.
  mirror_->report_again(table.id);
  if (table.id == kernel::main_table) mirror_->report_again(kernel::local_table);
}

void HostStack::catch_up() {
  mirror_->catch_up();
  routing_.links().read_again(-1);
}

void HostStack::attach(HostInterface& host) {
  // The interface may have had another TAP.
  const std::vector<IpPrefix> addresses = mirror_->addresses_of(host.ifindex());
  for (const IpPrefix& old : std::set(host.interface().addresses())) {
    if (std::ranges::count(addresses, old) == 0) host.interface().remove_address(old);
  }
  hosts_.emplace(host.ifindex(), &host);
  routing_.links().attach(host.ifindex(), host.interface(), /*is_shared=*/false);
  neighbours_.attach(host.ifindex(), host.interface());
  answers_.attach(host.ifindex(), host.interface());
  mirror_->watch(host.ifindex());
  mirror_->report_again_by(host.ifindex());
}

void HostStack::detach(const HostInterface& host) {
  routing_.links().detach(host.ifindex());
  if (hosts_.erase(host.ifindex()) != 0) mirror_->unwatch(host.ifindex());
  neighbours_.detach(host.ifindex());
  answers_.detach(host.ifindex());
}

void HostStack::attach(SharedInterface& shared) {
  if (!shared_.try_emplace(shared.ifindex(), Shared{&shared}).second) return;
  routing_.links().attach(shared.ifindex(), shared, /*is_shared=*/true);
  mirror_->report_again_by(shared.ifindex());
}

// Routes by the NIC have the engine's next hops only while it is attached.
void HostStack::detach(SharedInterface& shared) {
  shared.stop_diverting();
  routing_.links().detach(shared.ifindex());
  if (shared_.erase(shared.ifindex()) != 0) mirror_->report_again_by(shared.ifindex());
}

void HostStack::advance(bool draining) {
  carriers_.advance(hosts_, draining, is_settled_, now_);
  link_settings_.advance(now_);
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
  neighbours_.advance(mirror_->has_caught_up());
  answers_.advance();
  routing_.advance(*mirror_, now_);
  if (std::exchange(routing_changes_, routing_.changes()) != routing_.changes() &&
      on_routing_change) {
    on_routing_change(std::nullopt);
  }
  if (!has_caught_up()) return;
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
  routing_.links().on_link(link);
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
  if (link.gone && routing_.tables().is_vrf_device(link.ifindex)) damage();
}

void HostStack::on_address(int ifindex, const IpPrefix& address, bool added) {
  kernel_ipoib_.on_address(ifindex, address, added);
  routing_.links().on_address(ifindex, address, added, /*is_news=*/is_settled_);
  Interface* interface = interface_of(ifindex);
  if (interface == nullptr) return;
  added ? interface->add_address(address) : interface->remove_address(address);
}

void HostStack::on_membership(int ifindex, const IpAddress& group, bool joined) {
  if (HostInterface* host = find(ifindex)) host->on_membership(group, joined);
}

void HostStack::on_router(int ifindex, const IpAddress& gateway, bool used) {
  neighbours_.on_router(ifindex, gateway, used);
}

void HostStack::on_route(uint32_t table, const IpPrefix& prefix,
                         const std::optional<kernel::Route>& route) {
  neighbours_.on_route(table, prefix, route);
  if (on_routing_change) on_routing_change(prefix);
  routing_.on_route({table, prefix}, route,
                    [&](const kernel::Route& one) { return translate(prefix, one); });
}

Route HostStack::translate(const IpPrefix& prefix, const kernel::Route& route) {
  std::vector<RouteHop> hops;
  for (const kernel::Hop& hop : route.hops) {
    if (Interface* interface = interface_of(kernel_ipoib_.engine_hop(prefix, hop).ifindex)) {
      hops.push_back({interface, hop.gateway, hop.weight});
    }
  }
  return from_kernel(prefix, route, hops, groups_);
}

}  // namespace ipoib
