#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"
#include "base/printable.hpp"

namespace ipoib::config {

// A TOML value with its place in the file. Every scalar is held as text, so that quotes round a
// number make no difference. A hexadecimal integer keeps its "0x".
struct Value {
  enum class Kind : uint8_t { scalar, list, table };

  Kind kind = Kind::scalar;
  uint32_t line = 1;
  std::string key;  // a list's items have the list's
  std::string text;
  std::vector<Value> items;  // in the file's order

  // For tables.
  const Value* find(std::string_view member) const;
  // The member's line or, if it is absent, the table's.
  uint32_t line_of(std::string_view member) const;
};

// "LINE: cause; remedy", which still lacks the file's name.
class Mistake : public Error {
 public:
  template <typename... Args>
  Mistake(uint32_t line, fmt::format_string<Args...> format, Args&&... args)
      : Error("{}: {}", line, printable(fmt::format(format, std::forward<Args>(args)...))) {}
};

// The root table. Throws Mistake.
Value parse_document(std::string_view text);

}  // namespace ipoib::config
