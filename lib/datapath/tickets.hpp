#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "datapath/arena.hpp"
#include "datapath/detour_plan.hpp"
#include "datapath/traffic.hpp"

namespace ipoib {

// What a packet was when it went up to Linux, for whichever worker takes it back. The cookie names
// it. Each worker reuses its share of them in turn.
struct alignas(64) Ticket {
  static constexpr size_t count = 1 << 16;

  Bytes arrived() const noexcept { return Bytes(head).first(head_size); }

  std::array<uint8_t, 120> head;
  uint8_t head_size;
  InterfaceId in;
  DetourReason reason;         // none if it was addressed to the host
  std::optional<Exit> judged;  // for which the file's rules have accepted it
};
static_assert(sizeof(Ticket) == 128);

}  // namespace ipoib
