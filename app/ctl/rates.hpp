#pragma once

#include "manage/api/protocol.hpp"

namespace ipoib::ctl {

// What happened between two of the daemon's `counters` reports, for each second.
api::Json rates_between(const api::Json& before, const api::Json& after);

}  // namespace ipoib::ctl
