#pragma once

#include <atomic>

#include "device/frames.hpp"
#include "device/host_port.hpp"

// A TAP carries Ethernet frames, and the engine IP packets. This strips and adds the header.
namespace ipoib {

// The source of the frames for the host that have no other.
inline constexpr MacAddress engine_mac{{0x02, 0, 0, 0, 0, 0x01}};

// One for each host port, which its queues share.
class HostFramer : Pinned {
 public:
  explicit HostFramer(const HostSettings& settings)
      : interface_(settings.interface), is_ethernet_(settings.is_ethernet) {
    set_mac(settings.mac);
  }

  void set_mac(const MacAddress& mac) noexcept {
    mac_.store(NextHop::ethernet(mac, 0).mac_word(), std::memory_order_relaxed);
  }

  // What is not the TAP's own IP stays whole on Ethernet, and is dropped on InfiniBand. It moves
  // the survivors to the front, and returns how many there are.
  unsigned strip(Burst frames, Drops& drops) const noexcept;
  // The Ethernet header of a packet on its way to the host.
  void write_header(uint8_t* header, const rte_mbuf* packet) const noexcept;

 private:
  MacAddress mac() const noexcept {
    const uint64_t word = mac_.load(std::memory_order_relaxed);
    return load<MacAddress>(&word);
  }
  bool is_own(Bytes frame, uint32_t kind) const noexcept;

  InterfaceId interface_;
  bool is_ethernet_;
  std::atomic<uint64_t> mac_;
};

}  // namespace ipoib
