#pragma once

#include <fmt/core.h>

namespace ipoib {

// Lets fmt print a type through its to_string().
struct FormatAsText {
  constexpr auto parse(fmt::format_parse_context& context) { return context.begin(); }
  auto format(const auto& value, fmt::format_context& context) const {
    return fmt::format_to(context.out(), "{}", to_string(value));
  }
};

}  // namespace ipoib
