#pragma once

#include <cstdint>

#include "protocol/wire/link_address.hpp"

namespace ipoib {

// All that sending to a neighbour takes, in one word: the control core replaces it with a single
// store, so a worker never sees half of an update.
class NextHop {
 public:
  static constexpr unsigned slot_bits = 20;

  // Unresolved. Its MTU is 0, so the one length check on the fast path catches it too.
  constexpr NextHop() = default;

  static NextHop ethernet(const MacAddress& mac, uint16_t mtu) noexcept {
    uint64_t link = 0;
    std::memcpy(&link, mac.bytes.data(), mac.bytes.size());
    return {link, mtu};
  }
  // `slot` indexes the port's address handles.
  static constexpr NextHop datagram(uint32_t slot, Qpn qpn, uint16_t mtu) noexcept {
    return {uint64_t{slot} << 24 | uint32_t(qpn), mtu};
  }

  // `qpn` is our own end of the connection, which only `worker` may send on.
  static constexpr NextHop connection(uint32_t worker, Qpn qpn, uint16_t mtu) noexcept {
    return {connected_flag | uint64_t{worker} << 24 | uint32_t(qpn), mtu};
  }
  // A UD hop whose RC connection is being set up: packets over its MTU are held until then.
  constexpr NextHop awaiting_connection() const noexcept { return {word_ | awaiting_flag, mtu()}; }

  // With at most that MTU. 0 is no limit.
  constexpr NextHop limited_to(uint16_t limit) const noexcept {
    return limit == 0 || limit >= mtu() ? *this : NextHop{word_ << 16 >> 16, limit};
  }

  constexpr bool is_resolved() const noexcept { return mtu() != 0; }
  // The longest IP packet.
  constexpr uint16_t mtu() const noexcept { return uint16_t(word_ >> 48); }
  // In memory order the first six bytes are the MAC, so one 8-byte store starts a header.
  constexpr uint64_t mac_word() const noexcept { return word_; }
  MacAddress mac() const noexcept { return load<MacAddress>(&word_); }
  // These five mean nothing on Ethernet, where the same bits are the MAC.
  constexpr bool is_connected() const noexcept { return (word_ & connected_flag) != 0; }
  constexpr bool awaits_connection() const noexcept { return (word_ & awaiting_flag) != 0; }
  constexpr uint32_t worker() const noexcept { return slot(); }
  constexpr uint32_t slot() const noexcept { return (word_ >> 24) & ((1U << slot_bits) - 1); }
  constexpr Qpn qpn() const noexcept { return Qpn(word_ & 0xffffff); }

  bool operator==(const NextHop&) const = default;

 private:
  static constexpr uint64_t connected_flag = uint64_t{1} << 47;
  static constexpr uint64_t awaiting_flag = uint64_t{1} << 46;

  constexpr NextHop(uint64_t link, uint16_t mtu) : word_(link | uint64_t{mtu} << 48) {}

  uint64_t word_ = 0;
};

}  // namespace ipoib
