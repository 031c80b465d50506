#pragma once

#include <cstdint>

#include "protocol/wire/sa.hpp"

// The static rate of an address handle or an RC QP, for a port of the given speed. It is the
// record's rate code where that is slower than the port, and otherwise 0, which means no limit.
namespace ipoib::fabric {

uint8_t static_rate_for(const PathRecord& path, uint32_t port_megabits_per_second);
uint8_t static_rate_for(const McMemberRecord& group, uint32_t port_megabits_per_second);

}  // namespace ipoib::fabric
