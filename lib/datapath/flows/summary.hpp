#pragma once

#include <optional>

#include "datapath/flows/lease.hpp"

namespace ipoib::flows {

// Of a packet or its start. Nothing unless it is TCP or UDP, with a whole header.
std::optional<Tuple> tuple_of(Bytes packet) noexcept;

// What leases need to know of a TCP or UDP packet.
struct Summary {
  // The packet is valid IP. Nothing if it has no tuple.
  static std::optional<Summary> of(const rte_mbuf* packet) noexcept;

  // Whether Linux has done no more to `before` than a lease would.
  bool is_translation_of(const Summary& before) const noexcept;

  Tuple tuple;
  uint32_t length = 0;
  // Of all that translation leaves alone, so that an answer is known for the packet's own.
  uint32_t fingerprint = 0;
  uint8_t dscp = 0;
  uint8_t ttl = 0;
  uint8_t tcp_flags = 0;
  bool is_routine = false;  // a lease could carry it, if its TTL and length allow
};

}  // namespace ipoib::flows
