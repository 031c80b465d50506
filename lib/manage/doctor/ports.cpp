#include "manage/doctor/ports.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ipoib::doctor {
namespace {

bool has_pkey(const Port& port, Pkey pkey) {
  return std::ranges::find(port.status.pkeys, pkey) != port.status.pkeys.end();
}

std::optional<Diagnosis> obstacle_of(const Partition& partition, const Port& port) {
  const std::optional<Diagnosis> of_link = diagnose_link(port.identity, port.status, port.lost);
  return of_link ? of_link : diagnose_partition(port.identity, port.status, partition.pkey);
}

}  // namespace

bool check_ports(const Partition& partition, Findings& findings) {
  const bool has_fit_port = std::ranges::any_of(
      partition.ports, [&](const Port& port) { return !obstacle_of(partition, port); });
  for (const Port& port : partition.ports) {
    if (const std::optional<Diagnosis> obstacle = obstacle_of(partition, port)) {
      const bool is_of_port = obstacle->problem != Problem::pkey_missing;
      findings.add(error_if(!has_fit_port), is_of_port ? port.name() : partition.interface,
                   *obstacle);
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
