#pragma once

#include <charconv>
#include <optional>
#include <string_view>

namespace ipoib {

// Nothing unless all of the text is a number that fits, with no prefix or spaces.
template <typename T>
std::optional<T> parse_digits(std::string_view text, int base = 10) {
  T number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base);
  if (error != std::errc{} || end != text.end()) return std::nullopt;
  return number;
}

}  // namespace ipoib
