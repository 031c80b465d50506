#pragma once

#include <atomic>
#include <thread>

#include "base/time.hpp"
#include "datapath/stage.hpp"

namespace ipoib {

// Keeps one worker's thread, from the next packet that it gets.
class HoldingStage final : public Stage {
 public:
  void hold(unsigned worker) { wanted_.store(worker); }
  void release() { wanted_.store(nobody); }
  bool is_holding() const { return is_holding_.load(); }
  // So that a control core which waits for the worker fails a test, and does not hang it.
  bool has_given_up() const { return has_given_up_.load(); }

  uint32_t process(unsigned worker, Burst /*packets*/) noexcept override {
    if (wanted_.load(std::memory_order_relaxed) != worker || has_given_up()) return 0;
    is_holding_.store(true);
    for (const Instant end = Clock::now() + 120s; wanted_.load() == worker && !has_given_up();) {
      std::this_thread::sleep_for(1ms);
      has_given_up_.store(Clock::now() > end);
    }
    is_holding_.store(false);
    return 0;
  }

 private:
  static constexpr unsigned nobody = ~0U;

  std::atomic<unsigned> wanted_{nobody};
  std::atomic<bool> is_holding_{false};
  std::atomic<bool> has_given_up_{false};
};

}  // namespace ipoib
