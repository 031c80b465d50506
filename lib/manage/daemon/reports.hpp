#pragma once

#include <string>
#include <string_view>

#include "control/engine.hpp"
#include "manage/api/call.hpp"

namespace ipoib {

// Answers a command that shows the engine's state. Throws Error for any other. `doctor` compares
// Linux with the file only if it `may_wait` its turn, which it would not get during a reload.
api::Json answer_report(Engine& engine, api::Call& call, bool may_wait = false);

// What `dpdk-ipoib-ctl --json COMMAND` prints, all at once.
std::string report(Engine& engine, std::string_view command);

}  // namespace ipoib
