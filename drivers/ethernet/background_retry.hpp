#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

#include "base/handle.hpp"

namespace ipoib {

// Repeats a slow job on a thread of its own, with exponential backoff, until it does not throw.
// The destructor waits for an attempt that has begun.
class BackgroundRetry : Pinned {
 public:
  explicit BackgroundRetry(std::function<void()> job);

  bool is_done() const { return is_done_.load(); }
  // Empty until an attempt has failed.
  std::string last_error() const;

 private:
  void run(const std::stop_token& stop, const std::function<void()>& job);

  mutable std::mutex mutex_;
  std::condition_variable_any pause_;
  std::string last_error_;
  std::atomic<bool> is_done_{false};
  std::jthread thread_;
};

}  // namespace ipoib
