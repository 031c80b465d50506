#include "device/infiniband/port_diagnoses.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace ipoib::hca {
namespace {

std::string pkey_table(const PortStatus& status) {
  constexpr size_t most_shown = 8;
  std::vector<Pkey> pkeys = status.pkeys;
  std::erase_if(pkeys, [](Pkey pkey) { return pkey.partition() == 0; });
  const size_t unshown = pkeys.size() - std::min(pkeys.size(), most_shown);
  pkeys.resize(pkeys.size() - unshown);
  if (pkeys.empty()) return "nothing";
  return fmt::format("{}{}", fmt::join(pkeys, ", "),
                     unshown == 0 ? "" : fmt::format(" and {} more", unshown));
}

}  // namespace

std::string name_of(const Identity& port) { return fmt::format("{}/{}", port.device, port.port); }

std::optional<Diagnosis> diagnose_link(const Identity& port, const PortStatus& status,
                                       const std::string& lost) {
  if (!lost.empty()) {
    return Diagnosis{
        Problem::device_lost, fmt::format("{} cannot be used: {}", name_of(port), lost),
        "see the kernel's log, and reload the adapter's driver; the daemon reopens it"};
  }
  if (status.state == LinkState::down) {
    return Diagnosis{Problem::no_link, fmt::format("{} has no link", name_of(port)),
                     "check the cable and the switch port"};
  }
  if (status.state != LinkState::awaiting_subnet_manager) return std::nullopt;
  return Diagnosis{Problem::no_subnet_manager,
                   fmt::format("no subnet manager has activated {}", name_of(port)),
                   "start opensm on a host of the fabric, or the switch's subnet manager"};
}

std::optional<Diagnosis> diagnose_partition(const Identity& port, const PortStatus& status,
                                            Pkey pkey) {
  if (std::ranges::any_of(status.pkeys, [&](Pkey own) { return own.same_partition(pkey); })) {
    return std::nullopt;
  }
  return Diagnosis{Problem::pkey_missing,
                   fmt::format("P_Key {} is not in the table of {}, which holds {}", pkey,
                               name_of(port), pkey_table(status)),
                   fmt::format("add `{}=full` to that partition in the subnet manager's "
                               "partitions.conf, or correct `pkey`",
                               port.port_guid)};
}

Diagnosis ib_cm_in_the_way(std::string evidence, const Path& root) {
  std::string modules;
  // Each must go before what it uses.
  for (const Path& holder : children_of(root / "sys/module/ib_cm/holders")) {
    for (const Path& user : children_of(root / "sys/module" / holder.filename() / "holders")) {
      modules += user.filename().string() + ' ';
    }
    modules += holder.filename().string() + ' ';
  }
  return {Problem::ib_cm_loaded, std::move(evidence),
          fmt::format("for connected mode, run `modprobe -r {}ib_cm` and reload; datagram mode "
                      "needs no change",
                      modules)};
}

}  // namespace ipoib::hca
