#pragma once

#include <cstdint>
#include <optional>

#include "linux/netfilter/tuple.hpp"
#include "linux/netlink.hpp"

namespace ipoib::netfilter {

struct DestroyedEntry {
  Tuple original;
  Tuple reply;
};

// Only an entry that could have had a lease: UDP, or assured TCP.
std::optional<DestroyedEntry> parse_destroyed(const kernel::Message& message);

// `type` is CTA_TUPLE_ORIG or CTA_TUPLE_REPLY.
void put_tuple(kernel::Request& request, uint16_t type, const Tuple& tuple);

// Linux finds an entry by the tuple of either direction.
kernel::Request liberal_request(const Tuple& tuple, uint16_t zone);

}  // namespace ipoib::netfilter
