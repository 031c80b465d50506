#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "datapath/arena.hpp"
#include "datapath/detour_plan.hpp"
#include "datapath/traffic.hpp"

namespace ipoib {

// Why a packet goes up. The last three are inquiries, from whose answers a worker learns.
enum class Purpose : uint8_t {
  plain,
  probe,  // whether its flow may be leased
  fence,  // the last before a lease, which its answer grants
  copy,   // of a leased packet, which is discarded when it is back
};

struct TicketRange {
  uint16_t first;
  uint16_t count;
};

// Each purpose has tickets of its own, so that a flood of new flows leaves renewals theirs. The
// two at the end are a dry run's, and Cookie::no_ticket.
inline constexpr std::array<uint16_t, 5> ticket_bounds{0, 0x8000, 0xa000, 0xc000, 0xfffe};
inline constexpr TicketRange dry_run_tickets{ticket_bounds.back(), 1};

constexpr TicketRange tickets_of(Purpose purpose, size_t worker, size_t workers) noexcept {
  const size_t first = ticket_bounds[size_t(purpose)];
  const size_t count = (ticket_bounds[size_t(purpose) + 1] - first) / workers;
  return {uint16_t(first + (worker * count)), uint16_t(count)};
}
constexpr Purpose purpose_of(uint16_t ticket) noexcept {
  for (const Purpose purpose : {Purpose::probe, Purpose::fence, Purpose::copy}) {
    if (ticket >= ticket_bounds[size_t(purpose)] && ticket < ticket_bounds[size_t(purpose) + 1]) {
      return purpose;
    }
  }
  return Purpose::plain;
}
// Past the last worker, for a ticket that none has.
constexpr size_t owner_of(uint16_t ticket, size_t workers) noexcept {
  const TicketRange first = tickets_of(purpose_of(ticket), 0, workers);
  return (ticket - first.first) / first.count;
}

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
