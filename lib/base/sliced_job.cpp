#include "base/sliced_job.hpp"

#include <utility>

#include "base/helper_cpus.hpp"

namespace ipoib {

void SlicedJob::start(Work work) {
  has_ended_ = false;
  is_threaded_ = true;
  thread_ = std::thread([this, work = std::move(work)]() mutable {
    move_to_helper_cpus();
    try {
      std::exchange(work, {})();
    } catch (const Cancelled&) {
      return;
    }
    const std::scoped_lock lock(mutex_);
    has_ended_ = true;
    bell_.ring();
  });
}

bool SlicedJob::has_slice() {
  const std::scoped_lock lock(mutex_);
  return waiting_.valid();
}

void SlicedJob::serve(bool may_run_slice) {
  std::unique_lock lock(mutex_);
  std::packaged_task<void()> task;
  if (may_run_slice) task = std::move(waiting_);
  const bool has_ended = std::exchange(has_ended_, false);
  lock.unlock();
  if (task.valid()) task();
  if (!has_ended) return;
  thread_.join();
  is_threaded_ = false;
}

void SlicedJob::cancel() {
  if (!is_running()) return;
  {
    const std::scoped_lock lock(mutex_);
    is_cancelled_ = true;
  }
  serve();
  if (is_running()) thread_.join();
  is_threaded_ = is_cancelled_ = has_ended_ = false;
}

void SlicedJob::slice(const Work& work) {
  if (!is_threaded_) return work();
  std::unique_lock lock(mutex_);
  if (is_cancelled_) throw Cancelled();
  waiting_ = std::packaged_task<void()>([&] { is_cancelled_ ? throw Cancelled() : work(); });
  std::future<void> outcome = waiting_.get_future();
  lock.unlock();
  bell_.ring();
  outcome.get();
}

void SlicedJob::repeat(const std::function<bool()>& step) {
  for (bool has_more = true; has_more;) {
    slice([&] {
      const Instant end = Clock::now() + budget;
      for (has_more = step(); has_more && Clock::now() < end;) has_more = step();
    });
  }
}

void SlicedJob::await(const std::function<bool()>& condition) {
  for (bool holds = !is_threaded_; !holds;) {
    slice([&] { holds = condition(); });
    if (!holds) std::this_thread::sleep_for(1ms);
  }
}

}  // namespace ipoib
