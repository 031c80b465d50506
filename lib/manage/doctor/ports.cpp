#include "manage/doctor/ports.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ipoib::doctor {
namespace {

bool has_pkey(const Port& port, Pkey pkey) {
  return std::ranges::find(port.status.pkeys, pkey) != port.status.pkeys.end();
}

std::string pkey_table(const Port& port) {
  constexpr size_t most_shown = 8;
  std::vector<Pkey> pkeys = port.status.pkeys;
  std::erase_if(pkeys, [](Pkey pkey) { return pkey.partition() == 0; });
  const size_t unshown = pkeys.size() - std::min(pkeys.size(), most_shown);
  pkeys.resize(pkeys.size() - unshown);
  if (pkeys.empty()) return "nothing";
  return fmt::format("{}{}", fmt::join(pkeys, ", "),
                     unshown == 0 ? "" : fmt::format(" and {} more", unshown));
}

std::optional<Finding> obstacle_of(const Partition& partition, const Port& port,
                                   Severity severity) {
  if (!port.lost.empty()) {
    return Finding{Problem::device_lost, severity, port.name(), port.lost,
                   "see the kernel's log, and reload the adapter's driver; the daemon reopens it"};
  }
  if (port.status.state == hca::LinkState::down) {
    return Finding{Problem::no_link, severity, port.name(), "the port's state is Down",
                   "check the cable and the switch port"};
  }
  if (port.status.state == hca::LinkState::awaiting_subnet_manager) {
    return Finding{Problem::no_subnet_manager, severity, port.name(),
                   "the port has a link, but no subnet manager has made it Active",
                   "start opensm on a host of the fabric, or the switch's subnet manager"};
  }
  if (has_pkey(port, partition.pkey) || has_pkey(port, partition.pkey.as_full_member())) return {};
  return Finding{Problem::pkey_missing, severity, partition.interface,
                 fmt::format("P_Key {} is not in the table of {}, which holds {}", partition.pkey,
                             port.name(), pkey_table(port)),
                 fmt::format("add `{}=full` to that partition in the subnet manager's "
                             "partitions.conf, or correct `pkey`",
                             port.identity.port_guid)};
}

}  // namespace

std::string Port::name() const { return fmt::format("{}/{}", identity.device, identity.port); }

bool check_ports(const Partition& partition, Findings& findings) {
  const bool has_fit_port = std::ranges::any_of(partition.ports, [&](const Port& port) {
    return !obstacle_of(partition, port, Severity::error);
  });
  for (const Port& port : partition.ports) {
    if (std::optional<Finding> obstacle = obstacle_of(partition, port, error_if(!has_fit_port))) {
      findings.add(std::move(*obstacle));
    } else if (!has_pkey(port, partition.pkey.as_full_member())) {
      findings.add({Problem::limited_membership, Severity::warning, partition.interface,
                    fmt::format("{} has P_Key {} but not {}, so other limited members can neither "
                                "hear it nor be heard",
                                port.name(), partition.pkey, partition.pkey.as_full_member()),
                    fmt::format("give that partition `{}=full` in the subnet manager's "
                                "partitions.conf",
                                port.identity.port_guid)});
    }
  }
  return has_fit_port;
}

}  // namespace ipoib::doctor
