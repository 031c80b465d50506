#pragma once

#include <rte_ethdev.h>

#include <atomic>
#include <bit>

#include "device/buffers.hpp"
#include "device/queue.hpp"
#include "ethernet/framer.hpp"
#include "ethernet/rx_interrupt.hpp"

namespace ipoib {

// One worker's pair of queues on a DPDK port.
class EthdevQueue : public Queue {
 public:
  EthdevQueue(RxInterrupt::Port& port, uint16_t index, Framer::Limits limits, QueueContext context,
              const Framer& framer)
      : port_(port.id),
        index_(index),
        limits_(limits),
        context_(context),
        framer_(framer),
        interrupt_(port, index) {
    interrupt_.attach();
    rte_eth_rxq_info ring{};
    if (rte_eth_rx_queue_info_get(port_, index_, &ring) == 0) depth_ = ring.nb_desc;
  }

  void receive(PacketBurst& burst) noexcept override {
    burst.count = rte_eth_rx_burst(port_, index_, burst.mbufs.data(), burst_capacity);
    if (burst.count != 0) framer_.strip(burst, context_);
  }

  Backlog backlog() const noexcept override {
    const auto status_at = [this](unsigned entry) {
      return rte_eth_rx_descriptor_status(port_, index_, entry);
    };
    if (depth_ == 0 || status_at(0) < 0) return Queue::backlog();
    return backlog_by(
        [&](unsigned divisor) { return status_at(depth_ / divisor) == RTE_ETH_RX_DESC_DONE; });
  }

  PacketMask send(PacketBurst& burst) noexcept override { return send_by(port_, burst); }
  void before_sleep(Sleep& sleep) noexcept override { interrupt_.before_sleep(sleep); }
  void after_sleep(const Sleep& sleep) noexcept override { interrupt_.after_sleep(sleep); }

 protected:
  PacketMask send_by(uint16_t port, PacketBurst& burst) noexcept {
    const PacketMask framed = framer_.prepend(burst, context_, limits_);
    const Burst frames(burst.mbufs.data(), std::popcount(framed));
    const unsigned taken = rte_eth_tx_burst(port, index_, frames.data(), frames.size());
    if (taken == frames.size()) [[likely]]
      return framed;
    const PacketMask sent = first_of(framed, taken);
    burst.count_dropped(framed ^ sent, *context_.drops, Drop::send_queue_full);
    free_packets(frames.subspan(taken));
    return sent;
  }

  void send_nothing() noexcept {
    rte_mbuf* none = nullptr;
    rte_eth_tx_burst(port_, index_, &none, 0);
  }

 private:
  uint16_t port_;
  uint16_t index_;
  uint16_t depth_ = 0;  // of the receive ring, if the driver tells
  Framer::Limits limits_;
  QueueContext context_;
  const Framer& framer_;
  RxInterrupt interrupt_;
};

// The bonding driver sends LACP only from within a transmit call, and wants one every 100 ms.
class BondQueue final : public EthdevQueue {
 public:
  BondQueue(RxInterrupt::Port& port, uint16_t index, Framer::Limits limits, QueueContext context,
            const Framer& framer, const std::atomic<uint16_t>& outlet)
      : EthdevQueue(port, index, limits, context, framer), outlet_(outlet) {}

  PacketMask send(PacketBurst& burst) noexcept override {
    return send_by(outlet_.load(std::memory_order_relaxed), burst);
  }

  void receive(PacketBurst& burst) noexcept override {
    if (++turns_ % turns_between_calls == 0) send_nothing();
    EthdevQueue::receive(burst);
  }

 private:
  static constexpr unsigned turns_between_calls = 16;

  const std::atomic<uint16_t>& outlet_;
  unsigned turns_ = 0;
};

}  // namespace ipoib
