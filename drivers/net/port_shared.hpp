#pragma once

#include <rte_ether.h>

#include <atomic>

#include "datapath/punt_rings.hpp"
#include "net/source_table.hpp"

namespace ipoib::net {

// A port's Context has no other interface.
inline constexpr InterfaceId only_interface = 0;
inline constexpr uint16_t ethernet_header_size = RTE_ETHER_HDR_LEN;

// What a port's burst calls and its control thread share, for as long as the port exists.
struct PortShared : Pinned {
  // The destination of unicast frames. InfiniBand carries none, so a promiscuous port takes it
  // from the application's own frames, which lets it stand in front of another interface.
  uint64_t local_mac() const noexcept {
    const uint64_t spoken = spoken_mac.load(std::memory_order_relaxed);
    return spoken != 0 && promiscuous.load(std::memory_order_relaxed)
               ? spoken
               : own_mac.load(std::memory_order_relaxed);
  }

  uint16_t port_id = 0;
  std::atomic<uint16_t> mtu{RTE_ETHER_MTU};
  std::atomic<bool> is_up{false};
  std::atomic<bool> promiscuous{false};
  std::atomic<uint64_t> own_mac{0};
  std::atomic<uint64_t> spoken_mac{0};  // the source of the last ARP or ND frame sent
  SourceTable sources;
  alignas(64) ControlBell bell{/*silent=*/false};
};

}  // namespace ipoib::net
