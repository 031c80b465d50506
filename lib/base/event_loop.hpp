#pragma once

#include <sys/epoll.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>

#include "base/handle.hpp"
#include "base/time.hpp"

namespace ipoib {

// Level-triggered epoll. A handler may create and destroy any watch, its own included.
class EventLoop : Pinned {
 public:
  using Handler = std::function<void()>;

  // Destroy it before closing its descriptor.
  class Watch : Pinned {
   public:
    Watch(EventLoop& loop, int fd, Handler handler, uint32_t events = EPOLLIN);
    ~Watch();
    void set_events(uint32_t events);

   private:
    EventLoop& loop_;
    int fd_;
    uint64_t id_;
  };

  EventLoop();

  // Waits until a descriptor is ready or the time is up, then runs the handlers that are due.
  // Returns whether there were any.
  bool run_once(Duration patience);
  // Readable while a handler is due.
  int fd() const { return epoll_.get(); }

 private:
  FileDescriptor epoll_;
  std::unordered_map<uint64_t, std::shared_ptr<Handler>> handlers_;
  uint64_t next_id_ = 0;
};

// An eventfd: any thread may ring it, without blocking.
class Doorbell {
 public:
  Doorbell();
  int fd() const { return fd_.get(); }
  void ring() const noexcept;
  void clear() const noexcept;

 private:
  FileDescriptor fd_;
};

}  // namespace ipoib
