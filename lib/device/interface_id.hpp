#pragma once

#include <cstddef>
#include <cstdint>

namespace ipoib {

// A reload may give that of a removed interface to a new one.
using InterfaceId = uint8_t;
inline constexpr size_t max_interfaces = 256;

}  // namespace ipoib
