#include "protocol/fabric/refusal.hpp"

#include <fmt/format.h>

namespace ipoib::fabric {

bool Refusal::group_is_absent() const {
  return status == MadStatus::too_few_components || status == MadStatus::no_records ||
         lookup == MadStatus::no_records;
}

bool Refusal::port_is_too_slow() const {
  return port.megabits_per_second != 0 && port.megabits_per_second < group_megabits_per_second;
}

bool Refusal::port_mtu_is_too_small() const { return port.mtu != 0 && port.mtu < group_mtu; }

Diagnosis diagnose(const Refusal& refusal) {
  if (refusal.port_is_too_slow()) {
    const double own = refusal.port.megabits_per_second / 1000.0;
    const double needed = refusal.group_megabits_per_second / 1000.0;
    return {
        Problem::port_rate_too_low,
        fmt::format("the port runs at {:g} Gb/s, and the broadcast group needs {:g}", own, needed),
        fmt::format("if `ibstat` shows a degraded link, replace the cable; if {:g} Gb/s is below "
                    "the group's rate of {:g} by design, lower the partition's `rate` in "
                    "partitions.conf and restart OpenSM",
                    own, needed)};
  }
  if (refusal.port_mtu_is_too_small()) {
    return {Problem::port_mtu_too_low,
            fmt::format("the port's MTU of {} is below the broadcast group's {}", refusal.port.mtu,
                        refusal.group_mtu),
            "raise the MTU of the port and its switch port, or lower the partition's `mtu` in "
            "partitions.conf (4 is 2048, 5 is 4096) and restart OpenSM"};
  }
  if (!refusal.group_is_absent()) return diagnose_join(refusal.status);
  return {Problem::no_broadcast_group,
          explain_join_failure(refusal.lookup == MadStatus::no_records ? *refusal.lookup
                                                                       : refusal.status),
          "add the flag and send opensm SIGHUP; if it is there, OpenSM's log says why it made no "
          "group"};
}

Diagnosis diagnose_join(MadStatus status) {
  if (status == MadStatus::no_resources) {
    return {Problem::multicast_lids_used_up, explain_join_failure(status),
            "set `consolidate_ipv6_snm_req TRUE` in opensm.conf and restart OpenSM, so that all "
            "solicited-node groups share one multicast LID"};
  }
  return {Problem::join_refused, explain_join_failure(status),
          "if this lasts, see the subnet manager's log"};
}

Diagnosis diagnose_small_group(unsigned allowed_mtu, unsigned wanted_mtu) {
  return {Problem::group_mtu_too_low,
          fmt::format("the broadcast group allows an MTU of {}, not {}", allowed_mtu, wanted_mtu),
          "raise the partition's `mtu` in the subnet manager's partitions.conf (5 is 4096), or ask "
          "for less"};
}

}  // namespace ipoib::fabric
