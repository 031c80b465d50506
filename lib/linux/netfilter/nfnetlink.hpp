#pragma once

#include <netinet/in.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nfnetlink.h>

#include <cstdint>

#include "linux/netlink.hpp"

namespace ipoib::netfilter {

constexpr uint16_t message_type(uint8_t subsystem, uint8_t message) {
  return uint16_t(subsystem << 8 | message);
}

inline kernel::Request make_request(uint8_t subsystem, uint8_t message,
                                    uint8_t family = NFPROTO_UNSPEC) {
  return {message_type(subsystem, message), 0, nfgenmsg{.nfgen_family = family}};
}

// Netfilter's numbers are big-endian.
inline uint32_t number_of(const kernel::Attributes& attributes, uint16_t type,
                          uint32_t absent = 0) {
  return attributes.get<Be32>(type).value_or(absent);
}

}  // namespace ipoib::netfilter
