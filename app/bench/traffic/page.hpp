#pragma once

#include <span>
#include <string>

#include "bench/traffic/results.hpp"

namespace ipoib::bench {

// One HTML page that needs no script and no other file. Runs of the same test share their plots.
// Throws Error if there are too many to tell apart.
std::string to_html(std::span<const Run> runs);

}  // namespace ipoib::bench
