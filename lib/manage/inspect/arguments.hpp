#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/digits.hpp"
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
    const auto value = parse_digits<uint32_t>(digits);
    if (!value || *value < least || *value > most) {
      throw Error("{} takes a whole number from {} to {}, not '{}'", what, least, most, digits);
    }
    return value;
  }

 private:
  const std::vector<std::string>& words_;
  size_t next_ = 0;
};

}  // namespace ipoib::inspect
