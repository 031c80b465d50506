#include "manage/doctor/running_fabric.hpp"

#include <algorithm>

#include "protocol/wire/nd.hpp"

namespace ipoib {
namespace {

using doctor::Findings;
using doctor::Severity;

// Returns whether the SA is silent or busy, in which case its last answers are stale.
bool examine_sa(const IpoibInterface& interface, Findings& findings) {
  const std::optional<Diagnosis> mute = interface.port().diagnose_sa();
  if (!mute) return false;
  const bool peers_wait = !interface.link()->peers.paths().list_missing().empty();
  findings.add(doctor::error_if(peers_wait || !interface.has_carrier()), interface.port().name(),
               *mute);
  return true;
}

// Without it, IPv6 neighbours cannot find that address.
bool is_needed_for_unicast(const IpoibInterface& interface, const Gid& mgid) {
  const Gid& broadcast = interface.link()->multicast.groups().broadcast_mgid();
  return std::ranges::any_of(interface.addresses(), [&](const IpPrefix& own) {
    return !own.address.is_v4() && !own.address.is_link_local() &&
           multicast_mgid(solicited_node(own.address), broadcast) == mgid;
  });
}

void examine_groups(const IpoibInterface& interface, Findings& findings) {
  std::map<MadStatus, std::vector<Gid>> by_status;
  for (const auto& [mgid, status] : interface.link()->multicast.groups().refused()) {
    by_status[status].push_back(mgid);
  }
  for (const auto& [status, mgids] : by_status) {
    const auto needed = std::ranges::find_if(
        mgids, [&](const Gid& mgid) { return is_needed_for_unicast(interface, mgid); });
    const bool stops_ipv6 = needed != mgids.end();
    Diagnosis diagnosis = fabric::diagnose_join(status);
    diagnosis.evidence = fmt::format(
        "joining {}{} fails with {} (groups affected: {})", stops_ipv6 ? *needed : mgids.front(),
        stops_ipv6 ? ", by which IPv6 neighbours find us," : "", diagnosis.evidence, mgids.size());
    findings.add(doctor::error_if(stops_ipv6), interface.name(), diagnosis);
  }
}

void examine_paths(const IpoibInterface& interface, Findings& findings) {
  std::vector<fabric::PathInfo> failed = interface.link()->peers.paths().list_missing();
  std::erase_if(failed, [](const auto& path) { return path.state != fabric::PathState::failed; });
  if (failed.empty()) return;
  findings.add({Problem::no_path, Severity::warning, interface.name(),
                fmt::format("asking for {} fails with {} (peers affected: {})", failed.front().gid,
                            failed.front().last_failure, failed.size()),
                "check that the peer is up, and that one of the two is a full member"});
}

void examine_settings(const IpoibInterface& interface, const Path& root, Findings& findings) {
  const auto warn = [&](const std::string& subject, const std::optional<Diagnosis>& diagnosis) {
    if (diagnosis) findings.add(Severity::warning, subject, *diagnosis);
  };
  warn(interface.name(), interface.fallback(root));
  for (const HcaPort* port : interface.ports()) warn(port->name(), port->fallback());
  warn(interface.name(), interface.diagnose_mtu());
}

}  // namespace

doctor::Partition partition_of(const IpoibInterface& interface) {
  doctor::Partition partition{interface.name(), interface.pkey()};
  for (const HcaPort* port : interface.ports()) {
    partition.ports.push_back({port->identity(), port->status(), port->lost()});
  }
  return partition;
}

void examine_partition(const IpoibInterface& interface, const Path& root, Findings& findings) {
  examine_settings(interface, root, findings);
  if (!doctor::check_ports(partition_of(interface), findings)) return;
  if (const IpoibInterface::Link* link = interface.link(); link != nullptr && link->membership) {
    if (examine_sa(interface, findings)) return;
    if (const auto refusal = interface.diagnose_join()) {
      return findings.add(Severity::error, interface.name(), *refusal);
    }
  }
  if (!interface.has_carrier()) {
    findings.add({Problem::interface_down, Severity::error, interface.name(), interface.obstacle(),
                  "if this lasts, see the daemon's log and the kernel's"});
    return;
  }
  examine_groups(interface, findings);
  examine_paths(interface, findings);
  if (const auto narrow = interface.diagnose_path_mtus()) {
    findings.add(Severity::warning, interface.name(), *narrow);
  }
}

}  // namespace ipoib
