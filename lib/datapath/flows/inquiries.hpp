#pragma once

#include <bitset>
#include <optional>
#include <utility>
#include <vector>

#include "datapath/flows/summary.hpp"
#include "datapath/tickets.hpp"

namespace ipoib::flows {

// A packet that has gone up to find out what Linux does with its flow.
struct Inquiry {
  Summary packet;
  Tick sent = 0;
  uint16_t epoch = 0;
  InterfaceId in = 0;
};

// One worker's open inquiries of one purpose, by ticket. A ticket is given again only once it has
// been answered or given up, and then as late as can be.
class Inquiries {
 public:
  Inquiries(TicketRange tickets, Duration patience)
      : first_(tickets.first),
        patience_(ticks_in(patience)),
        open_(tickets.count),
        unused_(tickets.count + 1),
        slots_(tickets.count + 2) {
    for (const uint16_t list : {open_, unused_}) slots_[list].previous = slots_[list].next = list;
    for (uint16_t index = 0; index < tickets.count; ++index) append(unused_, index);
  }

  bool is_full() const noexcept { return slots_[unused_].next == unused_; }
  // Returns its ticket. There must be room.
  uint16_t open(const Inquiry& inquiry) noexcept {
    const uint16_t index = slots_[unused_].next;
    move_to(open_, index);
    slots_[index].inquiry = inquiry;
    return first_ + index;
  }
  // Nothing if it is not open.
  std::optional<Inquiry> close(uint16_t ticket) noexcept {
    const uint16_t index = ticket - first_;
    if (index >= open_ || !slots_[index].inquiry) return std::nullopt;
    move_to(unused_, index);
    return std::exchange(slots_[index].inquiry, std::nullopt);
  }

  // These two call on_each(ticket, inquiry) for those that they close.
  void close_late(Tick now, const auto& on_each) noexcept {
    for (uint16_t index = slots_[open_].next;
         index != open_ && !is_before(now, slots_[index].inquiry->sent + patience_);
         index = slots_[open_].next) {
      on_each(uint16_t(first_ + index), *close(first_ + index));
    }
  }
  void close_from(const std::bitset<max_interfaces>& interfaces, const auto& on_each) noexcept {
    for (uint16_t next = slots_[open_].next; next != open_;) {
      const uint16_t index = std::exchange(next, slots_[next].next);
      if (interfaces[slots_[index].inquiry->in]) {
        on_each(uint16_t(first_ + index), *close(first_ + index));
      }
    }
  }

 private:
  struct Slot {
    std::optional<Inquiry> inquiry;
    uint16_t previous = 0;
    uint16_t next = 0;
  };

  void append(uint16_t list, uint16_t index) noexcept {
    slots_[index].next = list;
    slots_[index].previous = std::exchange(slots_[list].previous, index);
    slots_[slots_[index].previous].next = index;
  }
  void move_to(uint16_t list, uint16_t index) noexcept {
    slots_[slots_[index].previous].next = slots_[index].next;
    slots_[slots_[index].next].previous = slots_[index].previous;
    append(list, index);
  }

  uint16_t first_;
  Tick patience_;
  // The last two slots head these two lists, each with its oldest first.
  uint16_t open_;
  uint16_t unused_;
  std::vector<Slot> slots_;
};

}  // namespace ipoib::flows
