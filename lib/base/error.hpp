#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <system_error>

namespace ipoib {

// Its text is for the operator: one line that names the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

inline std::string error_text(int code = errno) { return std::generic_category().message(code); }

}  // namespace ipoib
