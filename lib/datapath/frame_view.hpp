#pragma once

#include <algorithm>
#include <array>

#include "protocol/wire/link_address.hpp"

namespace ipoib {

// What a worker knows of the devices that are stacked on an Ethernet host interface.
struct FrameView {
  static constexpr size_t most_virtual_macs = 16;

  bool has_virtual_mac(const MacAddress& other) const noexcept {
    return other != MacAddress{} && std::ranges::count(virtual_macs, other) != 0;
  }
  bool operator==(const FrameView&) const = default;

  MacAddress mac;           // the interface's own
  bool is_bridged = false;  // so that its IP is the bridge's too
  bool shares_vrf = true;   // with all of those devices
  // VRRP's, whose transit Linux would treat as the interface's own. The unused ones are 0.
  std::array<MacAddress, most_virtual_macs> virtual_macs{};
};

}  // namespace ipoib
