#pragma once

#include <vector>

#include "bench/cost/gateway.hpp"

// The policy that `cost` measures. None of it drops a packet of the workload.
namespace ipoib::bench::cost {

// Payload literals first, so that every packet is scanned. Then rules for random flows of both
// directions, half of which accept them while half miss only in protocol or port.
std::vector<config::Rule> rules_for(const Workload& workload);

// Where a NIC would have put payloads.
void fill_buffers_at_random(Gateway& gateway);

// Hyperscan by itself on the first worker's core, with the rules' patterns and random payloads.
double bare_scan_nanoseconds(Gateway& gateway, const Workload& workload, Duration duration);

}  // namespace ipoib::bench::cost
