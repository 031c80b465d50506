#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <vector>

#include "base/error.hpp"

namespace ipoib::inspect {

// Of a request, in the order of api/inspection.hpp.
class Arguments {
 public:
  explicit Arguments(const std::vector<std::string>& words) : words_(words) {}

  std::string text() { return next_ < words_.size() ? words_[next_++] : ""; }

  std::optional<uint32_t> number(std::string_view what, uint32_t least, uint32_t most) {
    const std::string digits = text();
    if (digits.empty()) return std::nullopt;
    uint32_t value = 0;
    const char* end = digits.data() + digits.size();
    const auto [stop, error] = std::from_chars(digits.data(), end, value);
    if (error != std::errc{} || stop != end || value < least || value > most) {
      throw Error("{} takes a whole number from {} to {}, not '{}'", what, least, most, digits);
    }
    return value;
  }

 private:
  const std::vector<std::string>& words_;
  size_t next_ = 0;
};

}  // namespace ipoib::inspect
