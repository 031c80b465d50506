#pragma once

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>

#include "device/frames.hpp"
#include "device/queue.hpp"
#include "protocol/wire/vlan.hpp"

namespace ipoib {

// Puts a tag after a frame's addresses.
void insert_tag(rte_mbuf* frame, EtherType type, uint16_t tag) noexcept;

// Takes Ethernet headers off and puts them on. The control core changes its interfaces while any
// number of workers use it.
class Framer : Pinned {
 public:
  Framer(const MacAddress& mac, uint16_t mtu);

  // The device's, from any thread.
  void set_mac(const MacAddress& mac);
  void set_mtu(uint16_t mtu) { mtu_.store(mtu, std::memory_order_relaxed); }
  // False if the VLAN, or the untagged network, already has an interface.
  bool add_interface(InterfaceId interface, std::optional<uint16_t> vlan);
  void remove_interface(InterfaceId interface);
  void set_reception(InterfaceId interface, const Reception& reception);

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
  // In an entry of by_vlan_: its frames must be looked at one by one.
  static constexpr uint16_t not_plain = 0x100;
  static_assert(not_plain == max_interfaces);

  struct Link {
    uint16_t vlan = untagged;
    std::optional<MacAddress> mac;
    WholeFrames whole = WholeFrames::none;
  };
  // An entry of by_interface_.
  struct Source {
    uint64_t mac;
    uint16_t vlan;
  };

  // It needs mutex_.
  void publish(InterfaceId interface, const Link& link);
  Source source_of(InterfaceId interface) const noexcept {
    const uint64_t entry = by_interface_[interface].load(std::memory_order_acquire);
    return {entry >> 16, uint16_t(entry)};
  }

  uint16_t mtu() const noexcept { return mtu_.load(std::memory_order_relaxed); }
  bool strip_alike(PacketBurst& burst, rte_mempool* pool) const noexcept;
  PacketMask strip_plain(PacketBurst& burst, rte_mempool* pool) const noexcept;
  bool strip_any(rte_mbuf* frame, Drops& drops) const noexcept;
  bool prepend_alike(PacketBurst& burst) const noexcept;
  PacketMask prepend_plain(PacketBurst& burst, PacketMask chosen) const noexcept;
  rte_mbuf* prepend_any(const PacketBurst& burst, size_t i, const QueueContext& context,
                        Limits limits) const noexcept;
  rte_mbuf* tag_frame(rte_mbuf* frame, uint16_t vlan, const QueueContext& context,
                      Limits limits) const noexcept;
  static rte_mbuf* make_sendable(rte_mbuf* packet, uint32_t shortest, uint32_t longest,
                                 const QueueContext& context, Limits limits) noexcept;

  std::atomic<uint16_t> mtu_;
  // Each entry has an interface's MAC in its top six bytes. Below that is the interface, or its
  // VLAN, or `absent`.
  std::array<std::atomic<uint64_t>, vlan_mask + 1> by_vlan_;
  std::array<std::atomic<uint64_t>, max_interfaces> by_interface_;
  std::array<std::atomic<WholeFrames>, max_interfaces> whole_{};

  // Workers use none of these.
  std::mutex mutex_;
  MacAddress mac_;
  std::map<InterfaceId, Link> links_;
};

}  // namespace ipoib
