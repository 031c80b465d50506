#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <string>
#include <vector>

#include "infiniband/soft/spin_lock.hpp"

namespace ipoib::hca::soft {

// Any thread may add to it, and it never allocates.
class MisuseLog {
 public:
  template <typename... Args>
  [[gnu::cold]] void add(fmt::format_string<Args...> format, Args&&... args) noexcept {
    const std::lock_guard hold(lock_);
    if (count_ < texts_.size()) {
      Text& text = texts_[count_];
      fmt::format_to_n(text.data(), text.size() - 1, format, std::forward<Args>(args)...);
    }
    ++count_;
  }

  uint64_t count() const noexcept {
    const std::lock_guard hold(lock_);
    return count_;
  }

  std::vector<std::string> texts() const {
    std::vector<std::string> texts(std::min<size_t>(count(), texts_.size()));
    for (size_t i = 0; i < texts.size(); ++i) texts[i] = texts_[i].data();
    return texts;
  }

 private:
  using Text = std::array<char, 128>;

  mutable SpinLock lock_;
  uint64_t count_ = 0;
  std::array<Text, 16> texts_{};
};

}  // namespace ipoib::hca::soft
