#pragma once

#include "device/host_port.hpp"
#include "ethernet/rx_interrupt.hpp"
#include "host/host_frames.hpp"
#include "host/host_sender.hpp"
#include "offload/gro.hpp"
#include "offload/gso.hpp"

namespace ipoib {

// One queue pair of a VirtioDevice.
class VirtioQueue final : public MbufQueue {
 public:
  // Outside the rings: a burst each way, and the rest of a super-packet each way.
  static constexpr unsigned most_buffers_waiting = 4 * burst_size;

  // Each super-packet for the host takes a buffer of `header_pool`. Its size thus limits the
  // buffers in the ring, which the descriptors do not: one may stand for a chain.
  VirtioQueue(RxInterrupt::Port& port, uint16_t index, const HostSettings& settings,
              const HostFramer& framer, QueueContext context, rte_mempool* header_pool);
  ~VirtioQueue() override;

  unsigned receive(rte_mbuf** packets) noexcept override;
  unsigned send(InterfaceId interface, Burst packets, const NextHop* hops) noexcept override;
  void before_sleep(Sleep& sleep) noexcept override {
    interrupt_.before_sleep(sleep);
    if (sender_.has_kept()) sleep.poll_within();
  }
  void after_sleep(const Sleep& sleep) noexcept override { interrupt_.after_sleep(sleep); }
  RxInterrupt& interrupt() { return interrupt_; }

 private:
  bool begin_frame() noexcept;
  rte_mbuf* chain(const Run& run) noexcept;
  rte_mbuf* frame_alone(rte_mbuf* packet) noexcept;
  void prepend_header(rte_mbuf* frame, const rte_mbuf* packet) const noexcept;

  uint16_t port_;
  uint16_t index_;
  const HostFramer& framer_;
  QueueContext context_;
  rte_mempool* header_pool_;
  HostSender sender_;
  RxInterrupt interrupt_;
  Gso gso_;
  std::array<rte_mbuf*, burst_size> received_{};
  Burst waiting_;  // those of `received_` not yet given to `gso_`
};

}  // namespace ipoib
