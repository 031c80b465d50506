#pragma once

#include <cstdint>

namespace ipoib::bench::cost {

// Moves the process, which must have no other thread, to a new network namespace, and loads a head
// node's ruleset there. Returns whether that masquerades. It has no state if conntrack lacks room
// for the flows, which only the whole machine can be given. Throws Error.
bool enter_firewalled_namespace(uint32_t flows);

}  // namespace ipoib::bench::cost
