#include "ethernet/background_retry.hpp"

#include <algorithm>

#include "base/time.hpp"

namespace ipoib {
namespace {

constexpr Duration first_retry_pause = 50ms;
constexpr Duration longest_retry_pause = 2s;

}  // namespace

BackgroundRetry::BackgroundRetry(std::function<void()> job)
    : thread_([this, job = std::move(job)](const std::stop_token& stop) { run(stop, job); }) {}

std::string BackgroundRetry::last_error() const {
  const std::scoped_lock lock(mutex_);
  return last_error_;
}

void BackgroundRetry::run(const std::stop_token& stop, const std::function<void()>& job) {
  for (Duration pause = first_retry_pause; !stop.stop_requested();
       pause = std::min(2 * pause, longest_retry_pause)) {
    try {
      job();
      is_done_.store(true);
      return;
    } catch (const std::exception& error) {
      std::unique_lock lock(mutex_);
      last_error_ = error.what();
      pause_.wait_for(lock, stop, pause, [] { return false; });
    }
  }
}

}  // namespace ipoib
