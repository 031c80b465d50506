#pragma once

#include "api/protocol.hpp"
#include "control/engine.hpp"

namespace ipoib::inspect {

// What would become of a packet. A forwarder of its own takes one through the live tables, so the
// answer cannot differ from the workers'. Nothing is sent or counted. Throws Error.
api::Json explain(Engine& engine, const std::vector<std::string>& words);

}  // namespace ipoib::inspect
