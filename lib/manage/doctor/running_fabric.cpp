#include "manage/doctor/running_fabric.hpp"

#include <algorithm>

#include "manage/doctor/host.hpp"
#include "protocol/wire/nd.hpp"

namespace ipoib {
namespace {

using doctor::Findings;
using doctor::Problem;
using doctor::Severity;

constexpr auto free_multicast_lids =
    "set `consolidate_ipv6_snm_req TRUE` in opensm.conf and restart OpenSM, so that all "
    "solicited-node groups share one multicast LID";

// Returns whether it is mute, and what it said last is therefore stale.
bool examine_sa(const IpoibInterface& interface, Findings& findings) {
  const HcaPort& port = interface.port();
  const fabric::SaState state = port.sa().state();
  if (state != fabric::SaState::silent && state != fabric::SaState::busy) return false;
  const bool peers_wait = !interface.link()->peers.paths().list_missing().empty();
  findings.add({Problem::sa_not_answering, doctor::error_if(peers_wait || !interface.has_carrier()),
                port.name(),
                fmt::format("the subnet administrator at LID {} is {}, so known paths work but "
                            "new peers and groups wait",
                            port.status().sm_lid, to_string(state)),
                "check that opensm still runs there, and is not overloaded"});
  return true;
}

void explain_refusal(const IpoibInterface& interface, const fabric::Refusal& refusal,
                     Findings& findings) {
  const Gid& mgid = interface.link()->multicast.groups().broadcast_mgid();
  const std::string port = interface.port().name();
  const size_t before = findings.all().size();
  const auto add = [&](Problem problem, std::string evidence, std::string remedy) {
    findings.add(
        {problem, Severity::error, interface.name(), std::move(evidence), std::move(remedy)});
  };
  if (refusal.group_is_absent()) {
    add(Problem::no_broadcast_group,
        fmt::format("{} is in partition {}, but the subnet administrator has no group {}", port,
                    interface.pkey(), mgid),
        "give the partition the `ipoib` flag in partitions.conf, and send opensm SIGHUP; if it has "
        "the flag, OpenSM's log says why it made no group");
  }
  if (refusal.port_is_too_slow()) {
    add(Problem::port_rate_too_low,
        fmt::format("{} runs at {:g} Gb/s, and the broadcast group needs {:g}", port,
                    refusal.port.megabits_per_second / 1000.0,
                    refusal.group_megabits_per_second / 1000.0),
        "if `ibstat` shows a degraded link, replace the cable; otherwise lower the partition's "
        "`rate` in partitions.conf, and restart OpenSM");
  }
  if (refusal.port_mtu_is_too_small()) {
    add(Problem::port_mtu_too_low,
        fmt::format("{} has an MTU of {}, and the broadcast group needs {}", port, refusal.port.mtu,
                    refusal.group_mtu),
        "raise the MTU of the port and its switch port, or lower the partition's `mtu` in "
        "partitions.conf (4 is 2048, 5 is 4096) and restart OpenSM");
  }
  if (findings.all().size() > before) return;
  add(refusal.lacks_multicast_lid() ? Problem::multicast_lids_used_up : Problem::join_refused,
      fmt::format("joining the broadcast group {} fails with {}", mgid, refusal.status),
      refusal.lacks_multicast_lid() ? free_multicast_lids
                                    : "if this lasts, see the subnet manager's log");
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
    const bool lacks_lids = status == MadStatus::no_resources;
    findings.add(
        {lacks_lids ? Problem::multicast_lids_used_up : Problem::join_refused,
         doctor::error_if(stops_ipv6), interface.name(),
         fmt::format("joining {}{} fails with {} (groups affected: {})",
                     stops_ipv6 ? *needed : mgids.front(),
                     stops_ipv6 ? ", by which IPv6 neighbours find us," : "", status, mgids.size()),
         lacks_lids ? free_multicast_lids
                    : "see the subnet manager's log: the group may have another rate, MTU or Q_Key "
                      "than the broadcast group"});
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

void examine_settings(const IpoibInterface& interface, const config::InfinibandInterface& settings,
                      const doctor::Path& root, Findings& findings) {
  if (!interface.fallback().empty()) {
    findings.add(doctor::ib_cm_finding(
        root, interface.name(),
        fmt::format("it runs in datagram mode, because the kernel's ib_cm (or another program) "
                    "takes the connection requests of {}",
                    interface.port().name())));
  }
  for (const HcaPort* port : interface.ports()) {
    if (port->fallback().empty()) continue;
    findings.add({Problem::direct_queues_failed, Severity::warning, port->name(), port->fallback(),
                  "make the port a full member of a partition or, if it is one, report this with "
                  "the adapter's model and firmware; `queues = \"verbs\"` accepts "
                  "the lower speed, and `queues = \"direct\"` skips the test"});
  }
  if (interface.has_carrier() && settings.mode == config::Mode::datagram &&
      settings.mtu > interface.link_mtu()) {
    findings.add(
        {Problem::group_mtu_too_low, Severity::warning, interface.name(),
         fmt::format("the file asks for an MTU of {}, and the broadcast group allows {}",
                     settings.mtu.value_or(0), interface.link_mtu()),
         "raise the partition's `mtu` in partitions.conf (5 is 4096), or lower the file's"});
  }
}

}  // namespace

doctor::Partition partition_of(const IpoibInterface& interface) {
  doctor::Partition partition{interface.name(), interface.pkey()};
  for (const HcaPort* port : interface.ports()) {
    partition.ports.push_back(
        {port->identity(), port->status(), port->is_open() ? "" : port->obstacle()});
  }
  return partition;
}

void examine_partition(const Topology::Member& member, const doctor::Path& root,
                       Findings& findings) {
  const IpoibInterface& interface = *member.ipoib;
  examine_settings(interface, std::get<config::InfinibandInterface>(member.settings), root,
                   findings);
  if (!doctor::check_ports(partition_of(interface), findings)) return;
  if (const IpoibInterface::Link* link = interface.link(); link != nullptr && link->membership) {
    if (examine_sa(interface, findings)) return;
    if (const auto& refusal = link->multicast.groups().broadcast_refusal()) {
      explain_refusal(interface, *refusal, findings);
      return;
    }
  }
  if (!interface.has_carrier()) {
    findings.add({Problem::interface_down, Severity::error, interface.name(), interface.obstacle(),
                  "if this lasts, see the daemon's log and the kernel's"});
    return;
  }
  examine_groups(interface, findings);
  examine_paths(interface, findings);
}

}  // namespace ipoib
