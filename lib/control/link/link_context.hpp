#pragma once

#include "control/link/hca_port.hpp"
#include "control/link/interface.hpp"

namespace ipoib {

// What the parts of an IPoIB interface work with, while its port is open.
struct LinkContext {
  const Instant& now;
  Injector& injector;
  Drops& drops;
  HcaPort& port;
  Interface& interface;
  Pkey pkey;
};

// The IP MTU for a path's or a group's MTU code.
constexpr uint16_t ip_mtu(Selected mtu) {
  return std::max<uint16_t>(mtu_bytes(mtu.code), 256) - sizeof(IpoibHeader);
}

}  // namespace ipoib
