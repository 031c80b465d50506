#include "base/background.hpp"

#include "base/helper_cpus.hpp"

namespace ipoib {

void Background::submit(Work work, Done done) {
  jobs_.push_back({std::packaged_task<void()>(std::move(work)), std::move(done)});
  if (jobs_.size() == 1) start();
}

void Background::start() {
  thread_ = std::jthread([this, &work = jobs_.front().work] {
    move_to_helper_cpus();
    work();
    finished_.ring();
  });
}

void Background::finish() {
  finished_.clear();
  thread_.join();
  jobs_.front().done(jobs_.front().work.get_future());
  jobs_.pop_front();
  if (!jobs_.empty()) start();
}

}  // namespace ipoib
