#pragma once

#include <array>
#include <atomic>

#include "device/poll_pacer.hpp"
#include "ethernet/framer.hpp"
#include "xdp/divert.h"
#include "xdp/xdp_socket.hpp"

namespace ipoib {

// One worker's sockets on a shared NIC. It sends on the first.
class XdpQueue final : public Queue {
 public:
  // A veth passes on its peer's partial checksums, and XDP does not say which frames have one.
  XdpQueue(QueueContext context, const Framer& framer, bool is_veth);

  // Safe while the worker runs, once it has one.
  void add(XdpSocket& socket) noexcept;

  void receive(PacketBurst& burst) noexcept override;
  PacketMask send(PacketBurst& burst) noexcept override;
  void before_sleep(Sleep& sleep) noexcept override;

 private:
  unsigned flush() noexcept;

  QueueContext context_;
  const Framer& framer_;
  bool is_veth_;
  PollPacer pacer_;
  unsigned next_ = 0;
  std::atomic<unsigned> count_ = 0;
  std::array<XdpSocket*, divert_most_queues> sockets_{};
};

}  // namespace ipoib
