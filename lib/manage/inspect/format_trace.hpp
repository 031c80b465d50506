#pragma once

#include "control/engine.hpp"
#include "datapath/trace_record.hpp"
#include "manage/api/protocol.hpp"

namespace ipoib::inspect {

// A trace in words, with what the control core knows of its routes, neighbours and paths:
//   {"packet": TEXT, "steps": [{"stage": NAME, "detail": TEXT}, ...], "verdict": WORD, "reason":
//   NAME}
api::Json format_trace(Engine& engine, const TraceRecord& trace);

// "192.0.2.2:49152 > 198.51.100.2:80".
std::string text_of(const netfilter::Tuple& tuple);

}  // namespace ipoib::inspect
