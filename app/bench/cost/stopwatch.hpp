#pragma once

#include <rte_cycles.h>

#include <algorithm>
#include <vector>

namespace ipoib::bench::cost {

// Times sections too short for a system call, between which a device model runs. It gives the
// median of samples of many sections, which leaves out those that something else interrupted.
class Stopwatch {
 public:
  Stopwatch() {
    samples_.reserve(most_samples);
    std::vector<uint64_t> empty(10'000);
    for (uint64_t& ticks : empty) {
      start();
      ticks = read() - started_;
    }
    overhead_ = double(median(empty));
  }

  void start() noexcept { started_ = read(); }
  void stop() noexcept { stopped_ = read(); }
  // Records the work done in the section that has just stopped. One with none is ignored.
  void note(uint64_t work) noexcept {
    if (work == 0) return;
    total_work_ += work;
    work_ += work;
    const double ticks = double(stopped_ - started_) - overhead_;
    ticks_ += ticks;
    total_ticks_ += ticks;
    if (work_ < work_per_sample) return;
    if (samples_.size() < most_samples) samples_.push_back(ticks_ / double(work_));
    ticks_ = 0;
    work_ = 0;
  }

  void clear() noexcept {
    samples_.clear();
    ticks_ = total_ticks_ = 0;
    work_ = total_work_ = 0;
  }
  size_t samples() const noexcept { return samples_.size(); }
  // For all the work since clear(). 0 if there was too little for a sample.
  double nanoseconds() noexcept {
    if (samples_.empty()) return 0;
    return median(samples_) * double(total_work_) * 1e9 / double(rte_get_tsc_hz());
  }
  // The same with nothing left out, for work that comes in rare lumps.
  double all_nanoseconds() const noexcept { return total_ticks_ * 1e9 / double(rte_get_tsc_hz()); }

 private:
  static constexpr size_t most_samples = 1 << 16;
  static constexpr uint64_t work_per_sample = 8192;

  // The fences keep the device model's stores out of a section, and the section's own in it.
  static uint64_t read() noexcept {
    rte_mb();
    rte_rmb();
    const uint64_t ticks = rte_rdtsc();
    rte_rmb();
    return ticks;
  }

  template <typename T>
  static T median(std::vector<T>& values) noexcept {
    const auto middle = values.begin() + std::ssize(values) / 2;
    std::ranges::nth_element(values, middle);
    return *middle;
  }

  double overhead_ = 0;
  uint64_t started_ = 0;
  uint64_t stopped_ = 0;
  double ticks_ = 0;
  double total_ticks_ = 0;
  uint64_t work_ = 0;
  uint64_t total_work_ = 0;
  std::vector<double> samples_;
};

}  // namespace ipoib::bench::cost
