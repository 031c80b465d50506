#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "port/queue.hpp"

namespace ipoib {

inline constexpr size_t vlan_tag_size = 4;

// Takes Ethernet headers off and puts them on. The control core changes its interfaces while any
// number of workers use it.
class Framer : Pinned {
 public:
  Framer(const MacAddress& mac, uint16_t mtu);

  void set_mac(const MacAddress& mac);
  // False if the VLAN, or the untagged network, already has an interface.
  bool add_interface(InterfaceId interface, std::optional<uint16_t> vlan);
  void remove_interface(InterfaceId interface);

  // These two drop what they must, move the survivors to the front and return how many there are.
  unsigned strip(Burst frames, Drops& drops) const noexcept;
  unsigned prepend(InterfaceId interface, Burst packets, const NextHop* hops,
                   const QueueContext& context, uint16_t most_segments) const noexcept;

 private:
  static constexpr uint16_t absent = 0xffff;
  static constexpr uint16_t untagged = 0;  // also what a priority tag says
  static constexpr uint16_t vlan_mask = 0xfff;

  bool strip_any(rte_mbuf* frame, uint64_t mac, Drops& drops) const noexcept;
  rte_mbuf* make_sendable(rte_mbuf* packet, const QueueContext& context,
                          uint16_t most_segments) const noexcept;

  std::atomic<uint64_t> mac_word_;
  uint16_t mtu_;
  std::array<std::atomic<uint16_t>, vlan_mask + 1> interface_of_vlan_;
  std::array<std::atomic<uint16_t>, max_interfaces> vlan_of_interface_;
};

}  // namespace ipoib
