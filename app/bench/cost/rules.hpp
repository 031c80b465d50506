#pragma once

#include <string>
#include <vector>

#include "bench/cost/gateway.hpp"

// The policy that `cost` measures. None of it drops a packet of the workload.
namespace ipoib::bench::cost {

// What the payload rules look for.
std::vector<std::string> literals(uint32_t count);

// Payload literals first, so that every packet is scanned. Then rules for random flows of both
// directions, half of which accept them while half miss only in protocol or port.
std::vector<config::Rule> rules_for(const Workload& workload);

// Where a NIC would have put payloads.
void fill_buffers_at_random(Gateway& gateway);

// While traffic flows: where the first worker finds the payloads of its next packets.
std::vector<Bytes> payloads_in_transit(Gateway& gateway, const Workload& workload);

}  // namespace ipoib::bench::cost
