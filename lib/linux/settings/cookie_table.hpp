#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "linux/netlink.hpp"

namespace ipoib::kernel {

// Our nftables tables, which take a Cookie from the source MAC of a frame that goes up one host
// interface to that of the frame that Linux sends down another. In between it is the packet's
// priority. They last as long as this object, and its destructor waits for an RCU grace period.
//
// No cookie comes down with a packet that the operator has given a class, or that Linux has
// encrypted or put in a tunnel, which makes it the host's own.
class CookieTable : Pinned {
 public:
  static constexpr std::string_view name_prefix = "dpdk-ipoib";

  struct Host {
    int ifindex = 0;
    uint8_t interface = 0;  // as its cookies name it
    bool is_in_vrf = false;
    // A NIC that the kernel keeps. Its frames have no cookie, so they are given one with no ticket.
    bool is_shared = false;

    bool operator==(const Host&) const = default;
  };
  struct Settings {
    std::vector<Host> hosts;
    // Devices on host interfaces, whose frames have the cookies of those.
    std::vector<Host> stacked;
    // By Family. Where no other rule asks conntrack, ours must not: that would start it.
    std::array<bool, 2> asks_conntrack{};

    bool operator==(const Settings&) const = default;
  };

  // Replaces what it had, between two packets. Throws Error, and then nothing has changed.
  void install(const Settings& settings);

 private:
  Netlink netlink_{NETLINK_NETFILTER};
  bool is_installed_ = false;
};

}  // namespace ipoib::kernel
