#pragma once

#include <chrono>

namespace ipoib {

// State machines are handed the time, so that tests can run them on a virtual clock.
using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = Clock::duration;
using namespace std::chrono_literals;

}  // namespace ipoib
