#include <sys/resource.h>

#include <algorithm>
#include <optional>

#include "base/error.hpp"
#include "base/system_files.hpp"
#include "control/reconcile/plan.hpp"

namespace ipoib::reconcile {
namespace {

// For netlink sockets, and for the clients of the control socket.
constexpr size_t spare_descriptors = 16;

// Those that are in no running port's way, nor it in theirs.
std::vector<EthernetSettings> free_devices(const Parts& parts, const Plan& plan) {
  std::vector<EthernetSettings> devices = plan.devices;
  parts.job.slice([&] {
    for (const NicPort& nic : parts.topology.nic_ports()) {
      std::erase_if(devices, [&](const auto& device) { return overlap(nic.settings(), device); });
    }
  });
  return devices;
}

void reserve(const Parts& parts, const std::vector<BufferNeed>& needs) {
  Context& context = parts.context;
  std::optional<Pools::Growth> growth;
  parts.job.slice([&] { growth = context.pools().plan(needs); });
  growth.value().allocate();
  parts.job.slice([&] {
    context.pools().adopt(std::move(growth.value()));
    context.workers().run_on_all([&](Worker& worker) {
      worker.forwarder().set_pool(context.pools().general(worker.index()));
    });
  });
}

// One that is made anew takes over the buffers and the descriptors of the one before.
std::vector<Plan::HostPortPlan> added_host_ports(const Parts& parts, const Plan& plan) {
  std::vector<Plan::HostPortPlan> added;
  parts.job.for_each(plan.host_ports, [&](const auto& entry) {
    const Member* running = parts.topology.find(entry.first);
    if (running == nullptr || !running->host) added.push_back(entry.second);
  });
  return added;
}

// A host port can be opened only once its TAP has been made, which is part of the commit.
void require_descriptors(const std::vector<Plan::HostPortPlan>& added, size_t others) {
  size_t more = others;
  for (const Plan::HostPortPlan& port : added) {
    more += port.settings.small ? 1 : port.settings.workers;
  }
  rlimit limit{};
  if (more == 0 || getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  const size_t needed = children_of("/proc/self/fd").size() + more + spare_descriptors;
  if (needed <= limit.rlim_cur) return;
  throw Error("the host interfaces would take {} open files in all, but the limit is {}: raise it",
              needed, limit.rlim_cur);
}

void require_vlans(const Parts& parts, Plan& plan) {
  parts.job.for_each(plan.devices, [&](const EthernetSettings& device) {
    NicPort* nic = parts.topology.nic_port_for(device);
    for (NicPort& opened : plan.opened) {
      if (same_device(opened.settings(), device)) nic = &opened;
    }
    if (nic == nullptr || plan.nics_in_the_way.contains(nic)) return;
    std::vector<uint16_t> vlans;
    for (const config::EthernetInterface& interface : plan.config.ethernet) {
      if (same_device(interface, device) && interface.vlan) vlans.push_back(*interface.vlan);
    }
    nic->port().require_vlans(vlans);
  });
}

// A new program may open a DPDK port that this one cannot, with other drivers or another IOVA mode.
void claim_nic_if_possible(const Parts& parts, Plan& plan, const EthernetSettings& device) try {
  claim_nic(parts, plan, device);
} catch (const Error&) {
  if (device.share) throw;
}

}  // namespace

void claim_nic(const Parts& parts, Plan& plan, EthernetSettings device) {
  parts.job.slice([&] { device.first_worker = parts.topology.next_first_worker(); });
  plan.opened.emplace_back(parts.context.workers(), parts.context.pools(), parts.drivers, device);
}

void start_nics(const Parts& parts, Plan& plan) {
  parts.job.for_each(plan.opened, [](NicPort& nic) { nic.lease(); });
  for (NicPort& nic : plan.opened) nic.start_device();
}

void acquire(const Parts& parts, Plan& plan) {
  for (const EthernetSettings& device : free_devices(parts, plan)) claim_nic(parts, plan, device);
  parts.job.for_each(plan.config.infiniband, [&](const config::InfinibandInterface& settings) {
    parts.drivers.infiniband.adapters.prepare(settings);
  });

  std::vector<BufferNeed> needs;
  std::vector<const Plan::HcaUse*> new_hcas;
  parts.job.for_each(plan.hcas, [&](const Plan::HcaUse& use) {
    const HcaPort& port = parts.topology.hcas().open(use.identity);
    port.require_support(use.queues);
    needs.push_back(port.unmet_need(use.has_connections));
    if (!port.has_started()) new_hcas.push_back(&use);
  });
  for (const NicPort& nic : plan.opened) needs.push_back(nic.buffer_need());
  const std::vector<Plan::HostPortPlan> added = added_host_ports(parts, plan);
  for (const Plan::HostPortPlan& port : added) needs.push_back(port.need);
  std::erase_if(needs, [](const BufferNeed& need) { return need.count == 0; });
  if (!needs.empty()) reserve(parts, needs);

  start_nics(parts, plan);
  parts.job.for_each(new_hcas, [&](const Plan::HcaUse* use) { start_hca(parts.topology, *use); });
  // A start has nothing to lose by finding these out later, and a repair mends what it can.
  if (plan.occasion != Occasion::reload) return;
  require_vlans(parts, plan);
  require_descriptors(added, /*others=*/0);
}

// The new program cannot do this itself. Until the handover it can ask no device that this one
// holds, and the hugepages of this one's pools are not free.
void check_restart(const Parts& parts, Plan& plan) {
  Topology& topology = parts.topology;
  require_vlans(parts, plan);
  const size_t held = std::ranges::count_if(plan.wanted, &Member::has_tap);  // for their carriers
  require_descriptors(added_host_ports(parts, plan), held);
  for (const EthernetSettings& device : free_devices(parts, plan)) {
    claim_nic_if_possible(parts, plan, device);
  }

  std::vector<BufferNeed> needs;
  for (const NicPort& nic : plan.opened) needs.push_back(nic.buffer_need());
  parts.job.for_each(plan.devices, [&](const EthernetSettings& device) {
    if (const NicPort* nic = topology.nic_port_for(device)) needs.push_back(nic->buffer_need());
  });
  parts.job.for_each(plan.hcas, [&](const Plan::HcaUse& use) {
    const HcaPort& port = topology.hcas().open(use.identity);
    port.require_support(use.queues);
    needs.push_back(port.buffer_need(use.has_connections));
  });
  for (const Member& member : plan.wanted) {
    if (member.has_tap()) needs.push_back(plan_host_port(parts, plan.config, member.name()).need);
  }
  std::optional<Pools::Growth> shortfall;
  parts.job.slice([&] { shortfall = parts.context.pools().plan_restart(needs); });
  shortfall.value().allocate();
}

void start_hca(Topology& topology, const Plan::HcaUse& use) {
  HcaPort& port = topology.hcas().open(use.identity);
  if (use.has_connections) port.want_connections();
  port.want_queues(use.queues);
  port.start();
}

void release(const Parts& parts, Plan& plan) {
  for (NicPort& nic : plan.opened) nic.close();
  parts.job.slice([&] {
    plan.opened.clear();
    parts.topology.close_unused_hca_ports();
    parts.context.pools().trim();
  });
}

}  // namespace ipoib::reconcile
