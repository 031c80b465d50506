#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <functional>
#include <string_view>

#include "base/time.hpp"

// For the control core only. One line per change of state, none per retry.
namespace ipoib::log {

enum class Level : uint8_t { info, warning, error };
using Sink = std::function<void(Level, std::string_view)>;

// Returns the previous sink. The first one writes to standard error, and never waits for a reader:
// it keeps the newest lines for one that has stopped, and then says how many it dropped.
Sink set_sink(Sink sink);

// Waits until standard error has all the lines, but no longer than that. exit() does so by itself.
void flush(Duration patience = 1s);

// Keeps what libraries print to `stderr` from waiting for a reader, too. For a program's main(),
// before it has threads.
void spool_stderr();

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
