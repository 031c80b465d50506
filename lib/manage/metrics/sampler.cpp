#include "manage/metrics/sampler.hpp"

#include <poll.h>

#include <algorithm>
#include <ctime>

namespace ipoib::monitoring {
namespace {

// Not the wall clock, by which one preemption would keep a snapshot for seconds.
Duration thread_time() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1s + time.tv_nsec * 1ns;
}

}  // namespace

void Sampler::serve(Engine& engine) {
  if (!wanted_.load()) return;
  const Duration began = thread_time();
  snapshot_ = take_snapshot(engine);
  stale_at_ = Clock::now() + std::max(shortest_life, (thread_time() - began) * life_per_cost);
  ++serial_;
  wanted_.store(false);
  answered_.ring();
}

void Sampler::close() {
  closed_.store(true);
  answered_.ring();
}

const Snapshot* Sampler::fetch() {
  const Instant now = Clock::now();
  if (!wanted_.load() && now >= stale_at_) wanted_.store(true);
  return await_answer(now + patience) ? &snapshot_ : nullptr;
}

bool Sampler::await_answer(Instant deadline) {
  while (wanted_.load()) {
    const Duration left = deadline - Clock::now();
    if (closed_.load() || left <= 0s) return false;
    pollfd bell{.fd = answered_.fd(), .events = POLLIN};
    poll(&bell, 1, int(left / 1ms) + 1);
    answered_.clear();
  }
  return true;
}

}  // namespace ipoib::monitoring
