#include "control/reconcile/host_commit.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "base/error.hpp"

namespace ipoib::reconcile {

void HostCommit::attach_interfaces() {
  std::vector<Member*> members = running_members(parts_);
  std::erase_if(members,
                [this](const Member* member) { return plan_.find(member->name()) == nullptr; });
  parts_.job.for_each(members, [this](Member* member) { describe(*member); });
  bool has_had_host = false;
  parts_.job.slice([&] { has_had_host = parts_.topology.host_stack() != nullptr; });
  // A start may find what a killed daemon left.
  if (plan_.on_host.links.empty() && !has_had_host && !plan_.is_start()) return;

  pass_ = parts_.administrator.begin(plan_.on_host, scope_);
  if (plan_.on_host.links.empty() && !has_had_host && !pass_->has_own_marks()) return pass_.reset();
  kernel::Administrator::set_links_and_addresses(*pass_);
  // So that no interface is told of a state that its TAP had before.
  if (has_had_host) catch_up();
  parts_.job.slice(
      [this] { parts_.topology.start_host_stack(plan_.occasion == Occasion::takeover); });
  follow_tables();
  for (Member* member : members) {
    if (member->has_tap()) serve(*member);
  }
  parts_.job.for_each(members, [this](const Member* member) {
    if (member->shared != nullptr) parts_.topology.host_stack()->attach(*member->shared);
  });
}

// Adds what only the running interface knows.
void HostCommit::describe(Member& member) {
  if (member.ipoib && !config::is_embedded_device(member.ports[0].device) &&
      !plan_.on_host.links.empty()) {
    plan_.on_host.ipoib.emplace(
        member.has_tap() ? member.name() : "",
        kernel::EngineLink{.port = member.ports[0].port_guid, .pkey = member.ipoib->pkey()});
  }
  if (!member.has_tap()) return;
  const Member::Device before = std::exchange(member.told, member.device());
  const Member::Device& device = member.told;
  if (before != device) scope_.changed_devices.insert(member.name());
  if (before.link_local != device.link_local)
    scope_.note(member.name(), kernel::Loss::ipv6_and_routes);
  kernel::WantedLink& link = plan_.on_host.links.at(member.name());
  link.mac = device.mac;
  link.mtu = device.mtu;
  if (!device.link_local.is_unspecified()) link.link_local = {device.link_local, 64};
  // A partition's MTU is known only once it has been joined. A repair follows.
  link.is_mtu_provisional = member.ipoib && plan_.is_start() && plan_.adopts;
  if (link.is_mtu_provisional) member.told.mtu = 0;
  if (!member.host) return;
  member.host->expect_mtu(link.mtu);
  member.host->expect_mac(link.mac);
  if (scope_.is_everything) member.host->forget_operation();
}

void HostCommit::follow_tables() {
  std::map<std::string, HostStack::Table> tables;
  if (!plan_.on_host.links.empty()) tables[""] = {};
  for (const std::string& name : plan_.on_host.vrfs) {
    const kernel::Netdev* device = pass_->vrf(name);
    if (device != nullptr) tables[name] = {device->vrf_table.value(), device->ifindex()};
    is_whole_ &= device != nullptr;
  }
  Topology& topology = parts_.topology;
  std::vector<Vrf*> outdated;
  parts_.job.slice([&] {
    for (const auto& [name, vrf] : topology.vrfs()) {
      const std::optional<uint32_t> table = topology.host_stack()->table_of(vrf);
      if (table && (!tables.contains(name) || tables[name].id != table)) {
        outdated.push_back(&topology.vrf(name));
      }
    }
  });
  for (Vrf* vrf : outdated) unfollow(*vrf);
  parts_.job.for_each(tables, [&](const auto& entry) {
    topology.host_stack()->follow(topology.vrf(entry.first), entry.second);
  });
}

void HostCommit::unfollow(Vrf& vrf) {
  parts_.job.slice([&] { parts_.topology.host_stack()->unfollow(vrf); });
  std::optional<IpPrefix> last;
  parts_.job.repeat([&] {
    const auto next = last ? vrf.routes().upper_bound(*last) : vrf.routes().begin();
    if (next == vrf.routes().end()) return false;
    last = next->first;
    vrf.erase(*last, RouteSource::kernel);
    vrf.erase(*last, RouteSource::kernel_local);
    return true;
  });
}

// Gives it a port on its TAP, unless the one that it has will do.
void HostCommit::serve(Member& member) {
  const kernel::Netdev* tap = pass_->link(member.name());
  const kernel::WantedLink& link = plan_.on_host.links.at(member.name());
  const auto planned = plan_.host_ports.find(member.name());
  if (planned == plan_.host_ports.end() && tap != nullptr &&
      member.host->ifindex() == tap->ifindex() && member.host->settings().mac == link.mac) {
    return;
  }
  HostStack& stack = *parts_.topology.host_stack();
  std::unique_ptr<HostInterface> host;
  const auto discard = [&] {
    if (host) host->close();
    parts_.job.slice([&] { host.reset(); });
  };
  if (member.host) {
    parts_.job.slice([&] {
      host = std::move(member.host);
      stack.detach(*host);
      host->detach();
    });
    discard();
  }
  is_whole_ &= tap != nullptr;
  if (tap == nullptr) return;
  try {
    Plan::HostPortPlan port = planned != plan_.host_ports.end()
                                  ? planned->second
                                  : plan_host_port(parts_, plan_.config, member.name());
    parts_.job.slice([&] {
      port.settings.interface = member.id;
      port.settings.mac = link.mac;
      port.settings.is_ethernet = member.ethernet != nullptr;
      port.settings.first_worker = parts_.topology.next_first_worker();
      host = std::make_unique<HostInterface>(parts_.context.workers(), parts_.context.pools(),
                                             port.settings, port.need);
    });
    host->open(parts_.drivers, tap->ifindex());
  } catch (const Error& error) {
    discard();
    if (!plan_.is_repair()) throw;
    pass_->faults.emplace_back(error.what());
    is_whole_ = false;
    return;
  }
  parts_.job.slice([&] {
    host->expect_mtu(link.mtu);
    host->attach(*member.interface);
    stack.attach(*host);
    member.host = std::move(host);
  });
}

void HostCommit::install_routes() {
  if (!pass_) return;
  kernel::Administrator::set_routes(*pass_);
  // The engine has the new routes before the old interfaces go.
  catch_up();
}

void HostCommit::remove_unwanted() {
  if (!pass_) return;
  kernel::Administrator::remove_unwanted(*pass_);
  catch_up();
  if (!plan_.on_host.links.empty() || plan_.is_repair()) return;
  std::unique_ptr<kernel::Mirror> mirror;
  parts_.job.slice([&] {
    mirror = parts_.topology.host_stack()->take_mirror();
    parts_.topology.stop_host_stack();
  });
}

void HostCommit::catch_up() {
  parts_.job.slice([this] { parts_.topology.host_stack()->catch_up(); });
  parts_.job.await([this] { return parts_.topology.host_stack()->has_caught_up(); });
}

}  // namespace ipoib::reconcile
