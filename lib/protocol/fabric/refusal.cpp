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

std::string to_string(const Refusal& refusal) {
  if (refusal.port_is_too_slow()) {
    return fmt::format(
        "the port's {:g} Gb/s is below the group's rate of {:g}: mend the link, or lower the "
        "partition's `rate` in partitions.conf",
        refusal.port.megabits_per_second / 1000.0, refusal.group_megabits_per_second / 1000.0);
  }
  if (refusal.port_mtu_is_too_small()) {
    return fmt::format(
        "the port's MTU of {} is below the group's {}: lower the partition's `mtu` in "
        "partitions.conf",
        refusal.port.mtu, refusal.group_mtu);
  }
  return explain_join_failure(refusal.lookup == MadStatus::no_records ? *refusal.lookup
                                                                      : refusal.status);
}

std::string explain_small_group(unsigned allowed_mtu, unsigned wanted_mtu) {
  return fmt::format(
      "the broadcast group allows an MTU of {}, not {}: raise the partition's `mtu` in the "
      "subnet manager's partitions.conf",
      allowed_mtu, wanted_mtu);
}

}  // namespace ipoib::fabric
