#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "base/time.hpp"
#include "manage/api/protocol.hpp"

namespace ipoib {

inline api::Json text_or_null(const std::string& text) {
  return text.empty() ? api::Json() : api::Json(text);
}

inline int64_t whole_seconds(Duration duration) { return duration / 1s; }

}  // namespace ipoib
