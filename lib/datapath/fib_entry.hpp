#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "device/queue.hpp"

namespace ipoib {

// What a route lookup yields, in 31 bits.
class FibEntry {
 public:
  enum class Kind : uint8_t {
    none,
    neighbour,  // index(): in the NeighbourTable
    on_link,    // index(): an interface, on which the destination is its own next hop
    multipath,  // index(): of a EcmpGroup
    local,      // one of the gateway's addresses
    broadcast,  // a subnet's broadcast address
    kernel,     // by an interface that is not the engine's
    blackhole,
    unreachable,
    prohibit,
    detour,  // index(): a DetourReason. Only Linux can tell.
  };

  constexpr FibEntry() = default;
  constexpr FibEntry(Kind kind, uint32_t index = 0) : word_(uint32_t(kind) << 24 | index) {}
  static constexpr FibEntry from_word(uint32_t word) noexcept { return {Kind::none, word}; }

  constexpr Kind kind() const noexcept { return Kind(word_ >> 24); }
  constexpr uint32_t index() const noexcept { return word_ & 0xffffff; }
  // As kind() and index(), in fewer instructions.
  constexpr bool is_neighbour() const noexcept { return neighbour() <= 0xffffff; }
  constexpr uint32_t neighbour() const noexcept { return word_ - FibEntry(Kind::neighbour).word_; }
  constexpr uint32_t word() const noexcept { return word_; }

  bool operator==(const FibEntry&) const = default;

 private:
  uint32_t word_ = 0;
};

// As `ip route` calls it.
inline std::string_view name_of(FibEntry::Kind kind) {
  constexpr std::array names{"none",   "unicast",   "unicast",     "unicast",  "local", "broadcast",
                             "kernel", "blackhole", "unreachable", "prohibit", "linux"};
  return names.at(size_t(kind));
}

}  // namespace ipoib
