#pragma once

#include <optional>
#include <string>

#include "base/diagnosis.hpp"
#include "protocol/wire/sa.hpp"

namespace ipoib::fabric {

// What a port's link can carry. Zero if that is not known.
struct PortAbility {
  uint16_t mtu = 0;
  uint32_t megabits_per_second = 0;

  bool operator==(const PortAbility&) const = default;
};

// Why the SA refused a join. It says "invalid request" for several causes, which only the group's
// own record tells apart.
struct Refusal {
  MadStatus status = MadStatus::ok;
  PortAbility port;
  // What the SA said when it was asked for the group itself, if it was.
  std::optional<MadStatus> lookup;
  uint16_t group_mtu = 0;
  uint32_t group_megabits_per_second = 0;

  bool group_is_absent() const;
  bool port_is_too_slow() const;
  bool port_mtu_is_too_small() const;

  bool operator==(const Refusal&) const = default;
};

// Of a join to the broadcast group.
Diagnosis diagnose(const Refusal& refusal);
inline std::string to_string(const Refusal& refusal) { return diagnose(refusal).text(); }
// Of a join to any other.
Diagnosis diagnose_join(MadStatus status);

Diagnosis diagnose_small_group(unsigned allowed_mtu, unsigned wanted_mtu);

}  // namespace ipoib::fabric
