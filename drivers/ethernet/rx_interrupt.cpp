#include "ethernet/rx_interrupt.hpp"

#include <rte_ethdev.h>
#include <sys/epoll.h>

namespace ipoib {

void RxInterrupt::attach() {
  if (!port_.has_interrupts || rte_eth_dev_rx_intr_enable(port_.id, queue_) != 0) return;
  rte_eth_dev_rx_intr_disable(port_.id, queue_);
  const int fd = rte_eth_dev_rx_intr_ctl_q_get_fd(port_.id, queue_);
  FileDescriptor edges(epoll_create1(EPOLL_CLOEXEC));
  epoll_event event{.events = EPOLLIN | EPOLLET};
  if (epoll_ctl(edges.get(), EPOLL_CTL_ADD, fd, &event) == 0) edges_ = std::move(edges);
}

// A worker never waits for another, and polls instead.
bool RxInterrupt::try_switch(int (*function)(uint16_t, uint16_t)) noexcept {
  if (port_.is_switching.test_and_set(std::memory_order_acquire)) return false;
  const int result = function(port_.id, queue_);
  port_.is_switching.clear(std::memory_order_release);
  return result == 0 || result == -EAGAIN;  // mlx5's word for an interrupt that had not fired
}

void RxInterrupt::before_sleep(Sleep& sleep) noexcept {
  const bool may_enable = edges_ && (!is_enabled_ || try_switch(rte_eth_dev_rx_intr_disable));
  is_armed_ = may_enable && try_switch(rte_eth_dev_rx_intr_enable);
  if (!is_armed_ || !port_.has_interrupted.load(std::memory_order_relaxed)) {
    sleep.poll_within(port_.ring_lasts.load(std::memory_order_relaxed) / 2);
  }
  if (!is_armed_) return;
  is_enabled_ = true;
  sleep_number_ = sleep.wake_on(edges_.get());
}

void RxInterrupt::after_sleep(const Sleep& sleep) noexcept {
  if (!is_armed_) return;
  epoll_event event{};
  if (sleep.what_happened(sleep_number_) != 0 && epoll_wait(edges_.get(), &event, 1, 0) == 1) {
    port_.has_interrupted.store(true, std::memory_order_relaxed);
  }
  is_enabled_ = !try_switch(rte_eth_dev_rx_intr_disable);
}

}  // namespace ipoib
