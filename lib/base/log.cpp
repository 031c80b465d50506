#include "base/log.hpp"

#include <array>
#include <cstdio>
#include <utility>

#include "base/printable.hpp"

namespace ipoib::log {
namespace {

void to_standard_error(Level level, std::string_view text) {
  constexpr std::array labels{"", "warning: ", "error: "};
  // Not fmt::print, which throws: a closed log must not stop traffic.
  std::fputs(fmt::format("dpdk-ipoib: {}{}\n", labels.at(size_t(level)), text).c_str(), stderr);
}

Sink& current_sink() {
  static Sink sink = to_standard_error;
  return sink;
}

}  // namespace

Sink set_sink(Sink sink) { return std::exchange(current_sink(), std::move(sink)); }

void write(Level level, std::string_view text) { current_sink()(level, printable(text)); }

}  // namespace ipoib::log
