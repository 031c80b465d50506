#pragma once

#include <functional>
#include <string_view>

#include "control/engine.hpp"
#include "manage/api/protocol.hpp"

namespace ipoib {

// Holds a copy of what it shows, and so may be called on any thread.
using Report = std::function<api::Json()>;

// What `dpdk-ipoib-ctl COMMAND` shows of the engine's state. Throws Error for an unknown command.
Report report(Engine& engine, std::string_view command);

}  // namespace ipoib
