#pragma once

#include <array>
#include <bitset>
#include <optional>

#include "datapath/flows/lease.hpp"

namespace ipoib::flows {

// Something that may decide the fate of flows anew.
class Change {
 public:
  explicit Change(Tick at = 0) noexcept : at_(at) {}

  // The leases of flows with an address in the prefix must be renewed. So must a few others, which
  // share their hashes.
  void add(const IpPrefix& prefix) noexcept;
  void add_everything() noexcept { is_everything_ = true; }
  // The leases of what comes in there end at once.
  void end(const std::bitset<max_interfaces>& interfaces) noexcept { ended_ |= interfaces; }

  Tick at() const noexcept { return at_; }
  bool concerns(const Tuple& tuple) const noexcept {
    return is_everything_ || concerns(tuple.source) || concerns(tuple.destination);
  }
  bool ends(InterfaceId in) const noexcept { return ended_[in]; }

 private:
  static constexpr unsigned hash_bits = 14;

  static size_t place_of(const IpAddress& address, unsigned length) noexcept;
  bool concerns(const IpAddress& address) const noexcept;

  Tick at_;
  bool is_everything_ = false;
  std::bitset<max_interfaces> ended_;
  std::bitset<1 << hash_bits> prefixes_;
};

// One worker's last changes, each of which begins an epoch. A lease allows for them at its next
// packet, so a change costs no walk over the table.
class Changes {
 public:
  uint16_t epoch() const noexcept { return epoch_; }
  void add(const Change& change) noexcept { log_[++epoch_ % log_.size()] = change; }

  // Visits those since an epoch. False if they are too many to be remembered.
  bool since(uint16_t epoch, const auto& visit) const noexcept {
    if (uint16_t(epoch_ - epoch) > log_.size()) return false;
    while (epoch != epoch_) visit(log_[++epoch % log_.size()]);
    return true;
  }

 private:
  uint16_t epoch_ = 0;
  std::array<Change, 16> log_;
};

}  // namespace ipoib::flows
