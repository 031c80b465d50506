#include "manage/doctor/running_engine.hpp"

#include <rte_eal.h>
#include <rte_lcore.h>

#include <algorithm>

#include "control/engine.hpp"
#include "manage/doctor/host.hpp"
#include "manage/doctor/running_detours.hpp"
#include "manage/doctor/running_fabric.hpp"

namespace ipoib {
namespace {

using doctor::Findings;
using doctor::Severity;

void examine_host(Engine& engine, const Path& root, Findings& findings) {
  const Workers& workers = engine.context().workers();
  std::vector<doctor::PlacedCore> cores;
  cores.reserve(workers.size());
  for (size_t i = 0; i < workers.size(); ++i) {
    cores.push_back({workers.lcore_of(i), int(rte_lcore_to_socket_id(workers.lcore_of(i)))});
  }
  for (size_t i = 0; i < workers.size(); ++i) {
    if (!workers.is_stuck(i)) continue;
    findings.add(doctor::finding_from(Problem::worker_stuck, Severity::error, "host",
                                      workers.describe_stuck(i)));
  }
  for (NicPort& nic : engine.topology().nic_ports()) {
    doctor::check_placement(nic.name(), nic.port().numa_node(), cores, findings);
  }
  bool has_adapter = false;
  for (const HcaPort& port : engine.topology().hca_ports()) {
    doctor::check_placement(port.name(), port.identity().numa_node, cores, findings);
    has_adapter |= !config::is_embedded_device(port.identity().device);
  }
  if (!has_adapter) return;
  std::vector<doctor::Partition> partitions;
  for (const Topology::Member& member : engine.topology().members()) {
    if (member.ipoib != nullptr) partitions.push_back(partition_of(*member.ipoib));
  }
  doctor::check_kernel_interfaces(root, partitions, findings);
  doctor::check_memlock(root, findings);
  if (rte_eal_has_hugepages() != 0) return;
  findings.add({Problem::no_hugepages, Severity::warning, "host",
                "the daemon runs with --no-huge, so its packets are on small pages",
                "for full speed, reserve hugepages with `dpdk-hugepages.py --setup 1G`, and start "
                "it without --no-huge"});
}

void examine_addresses(const Topology::Member& member, Findings& findings) {
  const Interface& interface = *member.interface;
  for (const auto& [address, claimant] : interface.conflicts()) {
    const auto* peer = std::get_if<IpoibAddress>(&claimant);
    const bool is_on_our_port = peer != nullptr && peer->gid == member.ipoib->port().status().gid;
    // It may be in another network namespace, where sysfs does not show it.
    if (is_on_our_port && address == interface.link_local()) {
      findings.add(doctor::sharing_finding(
          interface.name(),
          fmt::format("QP {} of our own port also claims {}", peer->qpn, address)));
    } else {
      findings.add(Severity::error, interface.name(), diagnose_conflict(address, claimant));
    }
  }
}

void examine_ethernet(const EthernetInterface& interface, Findings& findings) {
  const std::string obstacle = interface.obstacle();
  if (obstacle.empty()) return;
  const auto add = [&](Problem problem, const std::string& subject) {
    findings.add(doctor::finding_from(problem, Severity::error, subject, obstacle));
  };
  if (!interface.nic().has_carrier()) return add(Problem::no_link, interface.device());
  // Only a shared NIC has an obstacle while it is up.
  add(interface.has_carrier() ? Problem::shared_mtu_too_high : Problem::interface_down,
      interface.name());
}

void examine_member(const Topology::Member& member, const Path& root, Findings& findings) {
  const Interface& interface = *member.interface;
  if (!interface.is_enabled()) {
    findings.add(Severity::error, interface.name(), interface.diagnose_disabled());
  }
  if (member.ipoib != nullptr) {
    examine_partition(*member.ipoib, root, findings);
  } else {
    examine_ethernet(*member.ethernet, findings);
  }
  examine_addresses(member, findings);
}

// One finding for a VRF, of the pair that differs most.
void examine_mtus(Engine& engine, const std::string& vrf, Findings& findings) {
  const Interface* wide = nullptr;
  const Interface* narrow = nullptr;
  int widest_gap = 0;
  for (const Topology::Member& one : engine.topology().members()) {
    if (one.interface->vrf() != vrf || !one.interface->is_up()) continue;
    for (const Topology::Member& other : engine.topology().members()) {
      const int gap = one.interface->mtu() - other.interface->mtu();
      if (gap <= widest_gap || other.interface->vrf() != vrf || !other.interface->is_up() ||
          one.interface->link_type() == other.interface->link_type()) {
        continue;
      }
      wide = one.interface;
      narrow = other.interface;
      widest_gap = gap;
    }
  }
  if (wide == nullptr) return;
  findings.add(
      {Problem::mtu_mismatch, Severity::warning, wide->name(),
       fmt::format("its MTU is {} and that of {} is {}, so larger packets are fragmented, "
                   "or refused by ICMP (too_big drops: {})",
                   wide->mtu(), narrow->name(), narrow->mtu(), engine.dropped(Drop::too_big)),
       "give both networks one MTU, or see that no firewall drops ICMP; TCP needs neither, "
       "as its MSS is clamped"});
}

}  // namespace

Findings examine(Engine& engine, const Path& root) {
  Findings findings;
  examine_host(engine, root, findings);
  for (const Topology::Member& member : engine.topology().members()) {
    examine_member(member, root, findings);
  }
  for (const auto& [name, vrf] : engine.topology().vrfs()) examine_mtus(engine, name, findings);
  examine_detours(engine, findings);
  doctor::check_saved_ruleset(root, findings);
  if (engine.topology().is_draining()) {
    findings.add({Problem::draining, Severity::warning, "host",
                  "the host interfaces are dormant, so other gateways have the traffic",
                  "run `dpdk-ipoib-ctl resume`"});
  }
  return findings;
}

}  // namespace ipoib
