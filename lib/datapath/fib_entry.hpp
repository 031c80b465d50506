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
    detour,       // index(): a DetourReason. Only Linux can tell.
    throw_route,  // as if the table had no route
  };

  static constexpr uint32_t most_attributes = 127;

  constexpr FibEntry() = default;
  constexpr FibEntry(Kind kind, uint32_t index = 0) : word_(uint32_t(kind) << index_bits | index) {}
  static constexpr FibEntry from_word(uint32_t word) noexcept { return {Kind::none, word}; }
  constexpr FibEntry with_attributes(uint32_t attributes) const noexcept {
    return from_word(word_ | attributes << 24);
  }

  constexpr Kind kind() const noexcept { return Kind(word_ >> index_bits & 0xf); }
  constexpr uint32_t index() const noexcept { return word_ & largest_index; }
  // In Tables::route_attributes, or 0 for none.
  constexpr uint32_t attributes() const noexcept { return word_ >> 24; }
  constexpr bool is_miss() const noexcept { return word_ == 0 || kind() == Kind::throw_route; }
  // Whether it neither misses nor discards.
  constexpr bool leads_somewhere() const noexcept {
    return (word_ != 0 && kind() < Kind::blackhole) || kind() == Kind::detour;
  }
  // As kind() and index() for one without attributes, in fewer instructions.
  constexpr bool is_neighbour() const noexcept { return neighbour() <= largest_index; }
  constexpr uint32_t neighbour() const noexcept { return word_ - FibEntry(Kind::neighbour).word_; }
  constexpr uint32_t word() const noexcept { return word_; }

  bool operator==(const FibEntry&) const = default;

 private:
  static constexpr unsigned index_bits = 20;
  static constexpr uint32_t largest_index = (1U << index_bits) - 1;

  uint32_t word_ = 0;
};

// As `ip route` calls it.
inline std::string_view name_of(FibEntry::Kind kind) {
  constexpr std::array names{"none",   "unicast",   "unicast",     "unicast",  "local", "broadcast",
                             "kernel", "blackhole", "unreachable", "prohibit", "linux", "throw"};
  return names.at(size_t(kind));
}

}  // namespace ipoib
