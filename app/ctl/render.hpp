#pragma once

#include <string>
#include <string_view>

#include "manage/api/protocol.hpp"

namespace ipoib::ctl {

// Any result as text for a terminal. An array of objects is a table, with each row's "problem"
// under it. An object is `key: value` lines, then a titled table for each such array in it.
// `subject` is a plural, for "no neighbours".
std::string render(const api::Json& result, std::string_view subject);

}  // namespace ipoib::ctl
