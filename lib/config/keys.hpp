#pragma once

#include <string_view>
#include <vector>

namespace ipoib::config {

inline constexpr std::string_view required = "required";

// The texts are Markdown.
struct KeyReference {
  std::string_view name;
  std::string_view type;
  std::string_view default_value;  // or `required`
  std::string_view meaning;
};

struct TableReference {
  std::string_view header;  // "[[route]]" or "[engine]"
  std::vector<KeyReference> keys;

  bool repeats() const { return header.starts_with("[["); }
  std::string_view name() const {
    const size_t brackets = repeats() ? 2 : 1;
    return header.substr(brackets, header.size() - 2 * brackets);
  }
};

// Every table and key that a file may hold.
std::vector<TableReference> key_reference();

}  // namespace ipoib::config
