#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ipoib {

struct SavedState {
  uint64_t hash_seed = 0;  // for Context::Settings, so that every flow keeps its ECMP router
};

// Nothing, and a line in the log, if it is damaged or of an unknown version.
std::optional<SavedState> parse_state(std::string_view bytes);

}  // namespace ipoib
