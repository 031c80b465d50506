#include "base/event_loop.hpp"

#include <sys/eventfd.h>

#include <array>
#include <span>

#include "base/error.hpp"

namespace ipoib {

EventLoop::Watch::Watch(EventLoop& loop, int fd, Handler handler, uint32_t events)
    : loop_(loop), fd_(fd), id_(loop.next_id_++) {
  epoll_event event{.events = events, .data = {.u64 = id_}};
  if (epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_ADD, fd_, &event) != 0) {
    throw Error("cannot watch a descriptor: {}", error_text());
  }
  loop_.handlers_.emplace(id_, std::make_shared<Handler>(std::move(handler)));
}

EventLoop::Watch::~Watch() {
  epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_DEL, fd_, nullptr);
  loop_.handlers_.erase(id_);
}

void EventLoop::Watch::set_events(uint32_t events) {
  epoll_event event{.events = events, .data = {.u64 = id_}};
  epoll_ctl(loop_.epoll_.get(), EPOLL_CTL_MOD, fd_, &event);
}

EventLoop::EventLoop() : epoll_(epoll_create1(EPOLL_CLOEXEC)) {
  if (!epoll_) throw Error("cannot create an epoll descriptor: {}", error_text());
}

bool EventLoop::run_once(Duration patience) {
  std::array<epoll_event, 32> events;
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(patience).count();
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), int(timeout));
  if (count <= 0) return false;
  for (const epoll_event& event : std::span(events).first(count)) {
    const auto found = handlers_.find(uint64_t{event.data.u64});
    if (found == handlers_.end()) continue;
    const std::shared_ptr<Handler> outlives_its_watch = found->second;
    (*outlives_its_watch)();
  }
  return true;
}

Doorbell::Doorbell() : fd_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!fd_) throw Error("cannot create an eventfd: {}", error_text());
}

void Doorbell::ring() const noexcept { eventfd_write(fd_.get(), 1); }

void Doorbell::clear() const noexcept {
  eventfd_t rings = 0;
  eventfd_read(fd_.get(), &rings);
}

}  // namespace ipoib
