#pragma once

#include <array>
#include <atomic>
#include <optional>

#include "device/queue.hpp"

namespace ipoib {

inline constexpr size_t vlan_tag_size = 4;

// Takes Ethernet headers off and puts them on. The control core changes its interfaces while any
// number of workers use it.
class Framer : Pinned {
 public:
  Framer(const MacAddress& mac, uint16_t mtu);

  void set_mac(const MacAddress& mac);
  void set_mtu(uint16_t mtu) { mtu_.store(mtu, std::memory_order_relaxed); }
  // False if the VLAN, or the untagged network, already has an interface.
  bool add_interface(InterfaceId interface, std::optional<uint16_t> vlan);
  void remove_interface(InterfaceId interface);

  // What a device can send as it is.
  struct Limits {
    uint16_t most_segments = 1;
    bool frees_fast = false;  // so it takes buffers of the context's pool alone
  };

  // Makes a burst of the frames in its `mbufs`, less those that it must drop.
  void strip(PacketBurst& burst, const QueueContext& context) const noexcept;
  // Returns the packets that it has not dropped, whose frames are now the first of `mbufs`.
  PacketMask prepend(PacketBurst& burst, const QueueContext& context, Limits limits) const noexcept;

 private:
  static constexpr uint16_t absent = 0xffff;
  static constexpr uint16_t untagged = 0;  // also what a priority tag says
  static constexpr uint16_t vlan_mask = 0xfff;

  uint16_t mtu() const noexcept { return mtu_.load(std::memory_order_relaxed); }
  bool strip_alike(PacketBurst& burst, rte_mempool* pool) const noexcept;
  PacketMask strip_plain(PacketBurst& burst, rte_mempool* pool) const noexcept;
  bool strip_any(rte_mbuf* frame, Drops& drops) const noexcept;
  bool prepend_alike(PacketBurst& burst) const noexcept;
  PacketMask prepend_plain(PacketBurst& burst, PacketMask chosen) const noexcept;
  rte_mbuf* prepend_any(const PacketBurst& burst, size_t i, const QueueContext& context,
                        Limits limits) const noexcept;
  rte_mbuf* make_sendable(rte_mbuf* packet, const QueueContext& context,
                          Limits limits) const noexcept;

  std::atomic<uint64_t> mac_word_;
  std::atomic<uint16_t> mtu_;
  std::array<std::atomic<uint16_t>, vlan_mask + 1> interface_of_vlan_;
  std::array<std::atomic<uint16_t>, max_interfaces> vlan_of_interface_;
};

}  // namespace ipoib
