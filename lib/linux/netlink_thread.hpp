#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <initializer_list>
#include <optional>
#include <thread>
#include <vector>

#include "base/event_loop.hpp"
#include "base/spsc_ring.hpp"
#include "linux/netlink.hpp"

namespace ipoib::kernel {

// Does a netlink socket's I/O on a thread. Asking for a dump, and reading any part of one, waits
// for the kernel's RTNL lock, which others may hold for hundreds of milliseconds.
class NetlinkThread : Pinned {
 public:
  // What happened on the socket, in this order.
  struct Batch {
    std::vector<uint8_t> messages;
    bool overflowed = false;  // the kernel has discarded notifications
    uint64_t flushes = 0;     // so many calls of flush() are now answered
    bool begins_dump = false;
    std::exception_ptr failure;  // with which the thread has ended
  };

  // Subscribes to the RTNLGRP_ groups before it returns.
  NetlinkThread(std::initializer_list<int> groups, int buffer_bytes);
  ~NetlinkThread();

  // Replies carry this port; a notification carries that of whoever made the change.
  uint32_t port() const { return port_; }
  // Rings for each batch.
  const Doorbell& bell() const { return bell_; }
  // The oldest, valid until pop(). Null if there is none.
  const Batch* front() { return batches_.front(); }
  void pop();

  // Returns the count that a batch will have, once all that the socket holds now has been given.
  uint64_t flush();
  // One at a time. It is sent when the socket is empty, since after an overflow the kernel reports
  // no more losses until then.
  void dump(const Request& request);

 private:
  void run(const std::stop_token& stop);
  bool fill(Batch& batch);
  void wait(bool for_socket) const;

  Netlink netlink_;
  uint32_t port_ = netlink_.port();
  Doorbell bell_;
  Doorbell wake_;
  std::atomic<uint64_t> flushes_asked_{0};
  uint64_t flushes_answered_ = 0;
  SpscRing<std::optional<Request>, 1> dumps_;
  // While it is full, the socket's buffer takes the rest.
  SpscRing<Batch, 16> batches_;
  std::jthread thread_;
};

}  // namespace ipoib::kernel
