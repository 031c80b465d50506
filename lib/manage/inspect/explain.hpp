#pragma once

#include "control/engine.hpp"
#include "manage/api/protocol.hpp"

namespace ipoib::inspect {

// What would become of a packet. A forwarder of its own takes one through the live tables, so the
// answer cannot differ from the workers'. Nothing is sent or counted. Throws Error.
api::Json explain(Engine& engine, const std::vector<std::string>& words);

}  // namespace ipoib::inspect
