#pragma once

#include <array>
#include <dpdk-ipoib/packets.hpp>

#include "device/queue.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib::library {

// One worker's queue between an application and an interface. The engine "sends" it what the
// application receives, and "receives" from it what the application sends.
class alignas(64) HostQueue final : public MbufQueue, private dpdk_ipoib::Port {
 public:
  HostQueue(dpdk_ipoib::Host& host, unsigned worker, InterfaceId interface,
            const IpAddress& link_local, const QueueContext& context)
      : host_(host),
        worker_(worker),
        interface_(interface),
        link_local_(link_local),
        context_(context) {}

  unsigned receive(rte_mbuf** packets) noexcept override;
  unsigned send(InterfaceId interface, Burst packets, const NextHop* hops) noexcept override;
  // Once its worker has stopped polling it.
  void discard(Drops& drops) noexcept;

 private:
  unsigned worker() const noexcept override { return worker_; }
  rte_mempool* pool() const noexcept override { return context_.pool; }
  unsigned room() const noexcept override { return capacity - (pushed_ - popped_); }
  using MbufQueue::send;
  void send(rte_mbuf* packet) noexcept override;
  void decline(rte_mbuf* packet) noexcept override;

  dpdk_ipoib::Host& host_;
  unsigned worker_;
  InterfaceId interface_;
  IpAddress link_local_;
  QueueContext context_;
  unsigned pushed_ = 0;
  unsigned popped_ = 0;
  std::array<rte_mbuf*, capacity> waiting_{};
};

}  // namespace ipoib::library
