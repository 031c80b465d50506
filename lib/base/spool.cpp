#include "base/spool.hpp"

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace ipoib {

Spool::Spool(size_t most_bytes, Deliver deliver) : most_bytes_(most_bytes) {
  // The thread inherits this mask, so it takes no signal that the program means to read or handle.
  sigset_t all;
  sigset_t usual;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &usual);
  std::thread([shared = shared_, deliver = std::move(deliver)] { shared->run(deliver); }).detach();
  pthread_sigmask(SIG_SETMASK, &usual, nullptr);
}

Spool::~Spool() {
  const std::scoped_lock lock(shared_->mutex);
  shared_->is_closed = true;
  shared_->changed.notify_all();
}

bool Spool::add(std::string message) {
  Shared& shared = *shared_;
  const std::scoped_lock lock(shared.mutex);
  const bool was_idle = shared.is_idle();
  shared.bytes += message.size();
  for (; shared.bytes > most_bytes_ && !shared.messages.empty(); ++shared.lost) shared.take();
  shared.messages.push_back(std::move(message));
  shared.changed.notify_all();
  return was_idle;
}

bool Spool::flush(Duration patience) {
  std::unique_lock lock(shared_->mutex);
  return shared_->changed.wait_for(lock, patience, [this] { return shared_->is_idle(); });
}

std::string Spool::Shared::take() {
  std::string oldest = std::move(messages.front());
  messages.pop_front();
  bytes -= oldest.size();
  return oldest;
}

void Spool::Shared::run(const Deliver& deliver) {
  std::unique_lock lock(mutex);
  while (true) {
    changed.wait(lock, [this] { return is_closed || !messages.empty(); });
    if (is_closed) return;
    const std::string message = take();
    const uint64_t lost_before = std::exchange(lost, 0);
    is_delivering = true;
    lock.unlock();
    deliver(message, lost_before);
    lock.lock();
    is_delivering = false;
    changed.notify_all();
  }
}

}  // namespace ipoib
