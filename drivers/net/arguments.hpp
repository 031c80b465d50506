#pragma once

#include <cstdint>
#include <string>

#include "config/config.hpp"
#include "device/infiniband/hca.hpp"

namespace ipoib::net {

// What the hosts of the embedded fabric do for a benchmark.
enum class Load : uint8_t { none, source, sink };

// A port's devargs, as checked values.
struct Arguments {
  hca::Selector selector;
  Pkey pkey = default_pkey;  // the membership bit is clear
  bool pkey_is_given = false;
  config::QueueSettings queues;
  uint32_t embedded_hosts = 0;
  Load embedded_load = Load::none;

  // Throws Error.
  static Arguments parse(const std::string& devargs);
  // As a file would describe the port.
  config::InfinibandInterface interface(std::string name) const;
};

// On the embedded fabric, the addresses that are left for the application. Host N has the Nth
// after each.
inline IpPrefix embedded_ipv4() { return {IpAddress::v4(0xc6120001), 15}; }
inline IpPrefix embedded_ipv6() {
  return {{{0x20, 1, 0xd, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}}, 64};
}

}  // namespace ipoib::net
