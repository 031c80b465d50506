#include "control/reconcile/plan.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "control/reconcile/file_routes.hpp"

namespace ipoib::reconcile {
namespace {

// With more interfaces than this, each host interface gets one small queue: DPDK has few ports to
// give, and each virtio-user port has a kernel thread.
constexpr size_t most_full_host_interfaces = 8;

// One partition of a port, or one VLAN of a device.
bool same_link(const Member& a, const Member& b) {
  if (a.on_infiniband() != nullptr && b.on_infiniband() != nullptr) {
    return a.on_infiniband()->pkey == b.on_infiniband()->pkey &&
           std::ranges::find_first_of(a.ports, b.ports, same_port) != a.ports.end();
  }
  return a.on_ethernet() != nullptr && b.on_ethernet() != nullptr &&
         same_device(*a.on_ethernet(), *b.on_ethernet()) &&
         a.on_ethernet()->vlan == b.on_ethernet()->vlan;
}

// Whether a running interface can be changed into the wanted one.
bool can_become(const Member& running, const Member& wanted) {
  const config::Interface& a = running.common();
  const config::Interface& b = wanted.common();
  return a.name == b.name && a.vrf == b.vrf && a.host == b.host && same_link(running, wanted) &&
         std::ranges::equal(running.ports, wanted.ports, same_port) &&
         (!running.ipoib || running.on_infiniband()->mode == wanted.on_infiniband()->mode);
}

void add_hca_use(Plan& plan, const Member& member, const hca::Identity& port) {
  const config::InfinibandInterface& settings = *member.on_infiniband();
  const auto known = std::ranges::find_if(
      plan.hcas, [&](const Plan::HcaUse& other) { return same_port(other.identity, port); });
  Plan::HcaUse& use =
      known != plan.hcas.end() ? *known : plan.hcas.emplace_back(Plan::HcaUse{port});
  use.has_connections |= settings.mode == config::Mode::connected;
  use.queues.inline_size = std::max(use.queues.inline_size, settings.queues.inline_size);
  if (settings.queues.kind == config::Queues::automatic) return;
  use.queues.kind = settings.queues.kind;
  for (const Member& other : plan.wanted) {
    const config::Queues kind = other.on_infiniband()->queues.kind;
    if (kind != config::Queues::automatic && kind != use.queues.kind &&
        std::ranges::count(other.ports, port.port_guid, &hca::Identity::port_guid) != 0) {
      throw Error("{} and {} share a port, but differ in queues: give both the same", other.name(),
                  member.name());
    }
  }
}

void want_partition(Topology& topology, Plan& plan, const config::InfinibandInterface& settings) {
  // A port that has vanished for now must not make a reload fail.
  const Member* running = topology.find(settings.name);
  const bool is_known = running != nullptr && running->ipoib &&
                        running->on_infiniband()->selector == settings.selector &&
                        running->on_infiniband()->backup == settings.backup;
  Member member{settings, is_known ? running->ports : topology.hcas().find(settings)};
  for (const Member& other : plan.wanted) {
    if (same_link(member, other))
      throw partition_given_twice(other.name(), settings.name, settings.pkey);
  }
  for (const hca::Identity& port : member.ports) add_hca_use(plan, member, port);
  plan.wanted.push_back(std::move(member));
}

void want_vlan(Plan& plan, const config::EthernetInterface& settings, size_t workers) {
  plan.wanted.push_back({settings});
  for (EthernetSettings& device : plan.devices) {
    if (!same_device(device, settings)) continue;
    device.mtu = std::max(device.mtu, settings.mtu);
    return;
  }
  plan.devices.push_back({.device = settings.device,
                          .members = settings.members,
                          .mtu = settings.mtu,
                          .workers = unsigned(workers),
                          .share = settings.share});
}

void want_on_host(Plan& plan) {
  kernel::Wanted& wanted = plan.on_host;
  for (const Member& member : plan.wanted) {
    const config::Interface& settings = member.common();
    if (!settings.host) continue;
    wanted.links[kernel_name_of(member)] = {!member.has_tap(), settings.vrf, settings.addresses};
    if (!settings.vrf.empty() && std::ranges::count(wanted.vrfs, settings.vrf) == 0) {
      wanted.vrfs.push_back(settings.vrf);
    }
  }
  wanted.routes = routes_for_kernel(plan.routes, plan.wanted);
}

bool is_in_the_way(const Plan& plan, const NicPort& nic) {
  return std::ranges::any_of(plan.devices, [&](const EthernetSettings& wanted) {
    if (!same_device(nic.settings(), wanted)) return overlap(nic.settings(), wanted);
    return nic.settings().share != wanted.share || !nic.can_carry(wanted.mtu);
  });
}

bool is_in_the_way(const Plan& plan, const Member& running) {
  if (running.ethernet && plan.nics_in_the_way.contains(&running.ethernet->nic())) return true;
  return std::ranges::any_of(plan.wanted, [&](const Member& other) {
    // Interfaces and VRFs share Linux's names.
    return !can_become(running, other) &&
           (running.name() == other.name() || same_link(running, other) ||
            running.name() == other.common().vrf || running.common().vrf == other.name());
  });
}

std::vector<EthernetSettings> find_nics_in_the_way(Topology& topology, Plan& plan) {
  std::vector<EthernetSettings> running;
  for (const NicPort& nic : topology.nic_ports()) {
    running.push_back(nic.settings());
    if (is_in_the_way(plan, nic)) plan.nics_in_the_way.insert(&nic);
  }
  for (const Member& member : topology.members()) {
    if (member.shared == nullptr || !member.shared->is_outdated()) continue;
    if (plan.occasion == Occasion::host_repair) continue;
    plan.nics_in_the_way.insert(&member.shared->nic());
  }
  return running;
}

HostPath host_path_of(config::HostPath path) {
  if (path == config::HostPath::automatic) return HostPath::automatic;
  return path == config::HostPath::tap ? HostPath::tap : HostPath::virtio_user;
}

// Members that keep their host port.
std::set<std::string> compare_members(const Parts& parts, Plan& plan) {
  std::set<std::string> served;
  const std::vector<Member*> running = running_members(parts);
  parts.job.for_each(running, [&](const Member* member) {
    if (is_in_the_way(plan, *member)) {
      plan.members_in_the_way.insert(member->name());
    } else if (member->host &&
               member->host->settings().path == host_path_of(plan.config.engine.host_path)) {
      served.insert(member->name());
    }
  });
  return served;
}

}  // namespace

bool overlap(const EthernetSettings& a, const EthernetSettings& b) {
  const auto names = [](const EthernetSettings& device) {
    return device.members.empty() ? std::vector{device.device} : device.members;
  };
  return std::ranges::any_of(
      names(a), [&](const std::string& name) { return std::ranges::count(names(b), name) != 0; });
}

const Member* Plan::find(const std::string& name) const {
  const auto found = std::ranges::find(wanted, name, &Member::name);
  return found == wanted.end() ? nullptr : &*found;
}

Plan::HostPortPlan plan_host_port(const Parts& parts, const config::Config& config,
                                  const std::string& name) {
  const HostSettings settings{
      .name = name,
      .workers = unsigned(parts.context.workers().size()),
      .path = host_path_of(config.engine.host_path),
      .small = config.infiniband.size() + config.ethernet.size() > most_full_host_interfaces};
  const HostBuffers buffers = parts.drivers.plan_host_port(settings);
  return {settings, {.count = buffers.count, .bytes = buffers.bytes, .is_copied = true}};
}

void compare(const Parts& parts, Plan& plan) {
  parts.drivers.require_support(plan.config);
  parts.job.for_each(plan.config.infiniband, [&](const config::InfinibandInterface& settings) {
    want_partition(parts.topology, plan, settings);
  });
  parts.job.for_each(plan.config.ethernet, [&](const config::EthernetInterface& settings) {
    if (plan.occasion == Occasion::host_repair && parts.topology.find(settings.name) == nullptr)
      return;
    want_vlan(plan, settings, parts.context.workers().size());
  });
  plan.routes = with_linux_metrics(plan.config.routes, plan.wanted);
  want_on_host(plan);

  std::vector<EthernetSettings> running;
  parts.job.slice([&] { running = find_nics_in_the_way(parts.topology, plan); });
  const std::set<std::string> served = compare_members(parts, plan);
  // A repair mends what it can, whatever else is wrong.
  if (!plan.is_repair()) {
    parts.drivers.check_ethernet(plan.devices, running);
    if (!plan.on_host.links.empty()) {
      plan.adopts = parts.administrator.check(plan.on_host, plan.occasion != Occasion::start);
    }
  }
  for (const Member& member : plan.wanted) {
    if (!member.has_tap() || served.contains(member.name())) continue;
    plan.host_ports.emplace(member.name(), plan_host_port(parts, plan.config, member.name()));
  }
}

}  // namespace ipoib::reconcile
