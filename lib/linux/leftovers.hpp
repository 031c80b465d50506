#pragma once

#include <string_view>

#include "linux/administrator.hpp"

namespace ipoib::kernel {

// Undoes all that a dead daemon of that owner left. Throws Error.
inline void remove_leftovers(std::string_view owner) { Administrator(owner_named(owner)).clear(); }

}  // namespace ipoib::kernel
