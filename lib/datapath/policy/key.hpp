#pragma once

#include <array>
#include <cstdint>

#include "protocol/wire/bytes.hpp"

namespace ipoib::policy {

// Stands for an interface in compiled rules, which so outlast any change of interfaces.
using Side = uint8_t;
inline constexpr Side unnamed_side = 0;   // an interface that no rule names
inline constexpr Side absent_side = 254;  // one that the rules have not been told of
inline constexpr Side host_side = 255;

// What rules ask of a packet, as rte_acl reads it: one byte, then groups of four.
struct alignas(4) Key {
  uint8_t protocol;
  std::array<uint8_t, 3> unused;
  Side in;
  Side out;
  uint8_t has_ports;
  uint8_t spare;
  Be16 source_port;
  Be16 destination_port;
  std::array<uint8_t, 32> addresses;  // source, then destination, as in either header
};

}  // namespace ipoib::policy
