#include "infiniband/verbs/overruns.hpp"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

namespace ipoib::hca::verbs {
namespace {

constexpr Duration overrun_interval = 100ms;

// Each reading is a firmware command, so a thread of its own takes them.
class OutOfBuffer final : public OverrunCounter {
 public:
  OutOfBuffer(ReadCounter read, uint64_t first) : read_(std::move(read)), last_(first) {}

  uint64_t take() override {
    // Started here, so that it inherits the control thread's CPUs and not a polling lcore's.
    if (!reader_.joinable()) {
      reader_ = std::jthread([this](const std::stop_token& stop) { read_until(stop); });
    }
    return untaken_.exchange(0, std::memory_order_relaxed);
  }

 private:
  void read_until(const std::stop_token& stop) {
    std::mutex mutex;
    std::condition_variable_any stopped;
    std::unique_lock lock(mutex);
    while (!stop.stop_requested()) {
      if (const std::optional<uint64_t> value = read_()) {
        // The counter has 32 bits, and modulo 2^32 a wrap is a small rise. A fall is a reset.
        const auto rise = int32_t(*value - std::exchange(last_, *value));
        if (rise > 0) untaken_.fetch_add(uint64_t(rise), std::memory_order_relaxed);
      }
      stopped.wait_for(lock, stop, overrun_interval, [] { return false; });
    }
  }

  ReadCounter read_;
  uint64_t last_;
  std::atomic<uint64_t> untaken_{0};
  std::jthread reader_;
};

}  // namespace

std::unique_ptr<OverrunCounter> count_overruns(ReadCounter read) {
  const std::optional<uint64_t> first = read();
  return first ? std::make_unique<OutOfBuffer>(std::move(read), *first) : nullptr;
}

}  // namespace ipoib::hca::verbs
