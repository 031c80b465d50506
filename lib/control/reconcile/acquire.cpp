#include <algorithm>
#include <optional>

#include "control/reconcile/plan.hpp"

namespace ipoib::reconcile {
namespace {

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
  parts.job.slice([&] {
    for (const NicPort& nic : plan.opened) needs.push_back(nic.buffer_need());
    // One that is made anew takes over the buffers of the one before.
    for (const auto& [name, host] : plan.host_ports) {
      const Member* running = parts.topology.find(name);
      if (running == nullptr || !running->host) needs.push_back(host.need);
    }
  });
  std::erase_if(needs, [](const BufferNeed& need) { return need.count == 0; });
  if (!needs.empty()) reserve(parts, needs);

  start_nics(parts, plan);
  parts.job.for_each(new_hcas, [&](const Plan::HcaUse* use) { start_hca(parts.topology, *use); });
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
