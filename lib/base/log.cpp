#include "base/log.hpp"

#include <array>
#include <cstdio>
#include <string>
#include <utility>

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

void write(Level level, std::string_view text) {
  std::string line;
  for (const char letter : text) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < 0x20 || code == 0x7f) {
      line += fmt::format("\\x{:02x}", code);
    } else {
      line += letter;
    }
  }
  current_sink()(level, line);
}

}  // namespace ipoib::log
