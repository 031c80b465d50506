#pragma once

#include <cstdint>

#include "protocol/wire/ip_address.hpp"

namespace ipoib::netfilter {

// One direction of a flow, as its packets' headers give it. Ports are in host order.
struct Tuple {
  IpAddress source;
  IpAddress destination;
  uint16_t source_port = 0;
  uint16_t destination_port = 0;
  uint8_t protocol = 0;

  bool operator==(const Tuple&) const = default;
};

}  // namespace ipoib::netfilter
