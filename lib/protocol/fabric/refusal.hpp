#pragma once

#include <optional>
#include <string>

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
  bool lacks_multicast_lid() const { return status == MadStatus::no_resources; }

  bool operator==(const Refusal&) const = default;
};

std::string to_string(const Refusal& refusal);

std::string explain_small_group(unsigned allowed_mtu, unsigned wanted_mtu);

}  // namespace ipoib::fabric
