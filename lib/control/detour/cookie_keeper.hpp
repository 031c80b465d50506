#pragma once

#include <optional>
#include <string>

#include "base/background.hpp"
#include "linux/settings/cookie_table.hpp"

namespace ipoib {

// Keeps our nftables tables as they are wanted, from a thread.
class CookieKeeper : Pinned {
 public:
  // Nothing for no tables.
  using Wanted = std::optional<kernel::CookieTable::Settings>;

  explicit CookieKeeper(EventLoop& loop) : background_(loop) {}

  void want(Wanted wanted);
  // Before the first advance(). It waits for the kernel.
  void apply_now();
  void advance(Instant now);
  // Why Linux lacks what is wanted. Empty if it has it, or is about to.
  const std::string& failure() const { return failure_; }

 private:
  static constexpr Duration retry_interval = 10s;

  // Returns the failure.
  std::string apply(const Wanted& wanted);
  void note(std::string failure);

  Wanted wanted_;
  bool is_due_ = false;
  Instant retry_at_;
  std::string failure_;
  std::optional<kernel::CookieTable> table_;  // the job's, while one runs
  Background background_;
};

}  // namespace ipoib
