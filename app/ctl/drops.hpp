#pragma once

#include <string>

#include "manage/api/protocol.hpp"

namespace ipoib::ctl {

// The `drops` report as two tables: by reason, then by interface.
std::string render_drops(const api::Json& report);

}  // namespace ipoib::ctl
