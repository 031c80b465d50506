#pragma once

#include <span>

#include "bench/cost/gateway.hpp"

namespace ipoib::bench::cost {

// Once traffic has stopped: Hyperscan by itself on the first worker's core, with the rules'
// patterns. Its speed depends on how many buffers the cache must hold, so it is given the very ones
// that the worker has scanned.
double bare_scan_nanoseconds(Gateway& gateway, const Workload& workload,
                             std::span<const Bytes> payloads, Duration duration);

}  // namespace ipoib::bench::cost
