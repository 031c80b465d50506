#pragma once

#include <string_view>

#include "api/protocol.hpp"
#include "control/engine.hpp"

namespace ipoib {

// What `dpdk-ipoib-ctl COMMAND` shows of the engine's state. Throws Error for an unknown command.
api::Json report(Engine& engine, std::string_view command);

}  // namespace ipoib
