#include "datapath/rcu.hpp"

#include <algorithm>

namespace ipoib {

void Rcu::retire(std::function<void()> release, size_t bytes) {
  retired_.push_back({current() + 1, bytes, std::move(release)});
  retired_bytes_ += bytes;
}

uint64_t Rcu::mark() {
  if (retired_.empty() || retired_.back().epoch <= current()) retire([] {});
  return retired_.back().epoch;
}

// The epoch moves once for all that was retired since the last call, as all workers read it.
void Rcu::collect() {
  if (retired_.empty()) return;
  if (retired_.back().epoch > current()) current_.fetch_add(1, std::memory_order_release);
  passed_ = current();
  for (const Report& report : reports_) {
    passed_ = std::min(passed_, report.epoch.load(std::memory_order_acquire));
  }
  release_through(passed_);
}

void Rcu::release_all() { release_through(UINT64_MAX); }

void Rcu::release_through(uint64_t epoch) {
  while (!retired_.empty() && retired_.front().epoch <= epoch) {
    const std::function<void()> release = std::move(retired_.front().release);
    retired_bytes_ -= retired_.front().bytes;
    retired_.pop_front();
    release();
  }
}

}  // namespace ipoib
