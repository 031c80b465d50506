#pragma once

#include <array>
#include <atomic>
#include <string>
#include <vector>

#include "control/topology.hpp"
#include "datapath/tap.hpp"

namespace ipoib::inspect {

// Linux's "cooked" link header, which says what is known once the real one is gone.
struct CookedHeader {
  Be16 packet_type;
  Be16 hardware_type;
  Be16 address_length;
  std::array<uint8_t, 8> address;
  Be16 protocol;

  static CookedHeader of(const rte_mbuf* packet, LinkType link, Tap::Direction direction) noexcept;
};

// Fills `out`, which is no longer than the packet.
inline void copy_start(const rte_mbuf* packet, MutableBytes out) noexcept {
  const void* start = rte_pktmbuf_read(packet, 0, out.size(), out.data());
  if (start != out.data()) std::memcpy(out.data(), start, out.size());
}

// Throws Error, which names the interfaces that there are.
const Topology::Member& member_named(const Topology& topology, const std::string& name);

// The packets that a capture or a trace is for.
class Selection : Pinned {
 public:
  // A filter sees this much of each packet.
  static constexpr size_t filtered_bytes = 512;

  // With no name, every interface of the link type, or of either. Throws Error.
  Selection(const Topology& topology, std::string interface, std::optional<LinkType> only,
            std::string_view filter);

  // Interfaces come and go with reloads.
  void follow(const Topology& topology);
  bool has(InterfaceId interface, Tap::Direction direction, const rte_mbuf* packet) const noexcept;

 private:
  enum class Wanted : uint8_t { no, ethernet, infiniband };
  using Instruction = uint64_t;

  std::string interface_;
  std::optional<LinkType> only_;
  std::vector<Instruction> program_;
  std::array<std::atomic<Wanted>, max_interfaces> wanted_{};
};

}  // namespace ipoib::inspect
