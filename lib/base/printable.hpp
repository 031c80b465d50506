#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace ipoib {

// Escapes the C0 and C1 control characters of UTF-8 text, which could forge a line or drive a
// terminal.
inline std::string printable(std::string_view text) {
  std::string escaped;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto code = static_cast<unsigned char>(text[i]);
    if (code < 0x20 || code == 0x7f) {
      escaped += fmt::format("\\x{:02x}", code);
    } else if (code == 0xc2 && i + 1 < text.size() && (text[i + 1] & 0xe0) == 0x80) {
      escaped += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[++i]));
    } else {
      escaped += text[i];
    }
  }
  return escaped;
}

}  // namespace ipoib
