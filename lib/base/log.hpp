#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <functional>
#include <string_view>

// For the control core only. One line per change of state, none per retry.
namespace ipoib::log {

enum class Level : uint8_t { info, warning, error };
using Sink = std::function<void(Level, std::string_view)>;

// Returns the previous sink. The first one writes to standard error.
Sink set_sink(Sink sink);

// Escapes control characters, so that a name from a file or the wire cannot forge a line.
void write(Level level, std::string_view text);

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::info, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::warning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void error(fmt::format_string<Args...> format, Args&&... args) {
  write(Level::error, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace ipoib::log
