#pragma once

#include <atomic>

#include "base/handle.hpp"
#include "device/sleep.hpp"

namespace ipoib {

// How the worker of one ethdev receive queue sleeps: until the queue's interrupt or, where it has
// none, for no longer than its ring lasts.
class RxInterrupt : Pinned {
 public:
  // What the queues of a port share.
  struct Port {
    uint16_t id = 0;
    bool has_interrupts = false;
    // Some drivers accept interrupts that never come, as on a vector that they have not mapped.
    // So they count only once one has.
    std::atomic<bool> has_interrupted{false};
    // For the control core to set, as the link's rate changes.
    std::atomic<Duration> ring_lasts{Sleep::longest};
    // Some drivers switch every queue's interrupt by one register.
    std::atomic_flag is_switching;
  };

  RxInterrupt(Port& port, uint16_t queue) : port_(port), queue_(queue) {}

  // Once the port has started.
  void attach();
  void before_sleep(Sleep& sleep) noexcept;
  void after_sleep(const Sleep& sleep) noexcept;

 private:
  bool try_switch(int (*function)(uint16_t, uint16_t)) noexcept;

  Port& port_;
  uint16_t queue_;
  FileDescriptor edges_;     // of the driver's descriptor, which for some drivers stays readable
  bool is_armed_ = false;    // for this sleep
  bool is_enabled_ = false;  // and not yet disabled
  size_t sleep_number_ = 0;
};

}  // namespace ipoib
