#pragma once

#include "api/protocol.hpp"
#include "control/engine.hpp"
#include "datapath/journey.hpp"

namespace ipoib::inspect {

// A journey in words, with what the control core knows of its routes, neighbours and paths:
//   {"packet": TEXT, "steps": [{"stage": NAME, "detail": TEXT}, ...], "verdict": WORD, "reason":
//   NAME}
api::Json story_of(Engine& engine, const Journey& journey);

}  // namespace ipoib::inspect
