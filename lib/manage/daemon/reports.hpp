#pragma once

#include <string>
#include <string_view>

#include "control/engine.hpp"
#include "manage/api/call.hpp"

namespace ipoib {

// Answers a command that shows the engine's state. Throws Error for any other.
api::Json answer_report(Engine& engine, api::Call& call);

// What `dpdk-ipoib-ctl --json COMMAND` prints, all at once.
std::string report(Engine& engine, std::string_view command);

}  // namespace ipoib
