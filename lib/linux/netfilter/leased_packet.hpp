#pragma once

#include <cstdint>
#include <optional>

#include "linux/netfilter/expression.hpp"
#include "linux/netfilter/judgement.hpp"

namespace ipoib::netfilter {

// What is known of one byte of a register, over all the packets that a lease may carry.
struct RegisterByte {
  // Where it came from, if that matters.
  enum class Field : uint8_t {
    unset,
    other,
    source,
    destination,
    source_port,
    destination_port,
    ct_state,
  };

  uint8_t value = 0;       // 0 in the unknown bits
  uint8_t unknown = 0xff;  // bits that depend on the flow or on the packet
  uint8_t varying = 0xff;  // those of them that depend on the packet
  Field field = Field::unset;
  uint8_t index = 0;                                            // in the field
  const char* reason = "reads a register that it has not set";  // for testing a varying bit
};

// The packets that a rule is asked about.
struct LeasedPacket {
  Family family = Family::ipv4;
  // With none, a first packet of any protocol.
  std::optional<FlowClass> flows;
  // False at a hook where conntrack may not have seen it.
  bool is_tracked = true;
  // In a table of that family, `meta nfproto` is not the IP version.
  bool is_netdev = false;

  // Byte `index` of what the step loads.
  RegisterByte byte_of(const Load& load, uint8_t index) const;
};

}  // namespace ipoib::netfilter
