#pragma once

#include <rte_ethdev.h>

#include <algorithm>

#include "device/queue.hpp"

namespace ipoib {

// Sends on one queue to the host. Vital frames that find it full are kept, and go first.
class HostSender : Pinned {
 public:
  HostSender(uint16_t port, uint16_t queue) : port_(port), queue_(queue) {}
  ~HostSender() { rte_pktmbuf_free_bulk(kept_.data(), kept_count_); }

  // Returns how many packets were not dropped.
  unsigned send(Burst frames, Drops& drops) noexcept {
    send_kept();
    unsigned packets = packets_in(frames);
    size_t taken = 0;
    if (kept_count_ == 0) taken = rte_eth_tx_burst(port_, queue_, frames.data(), frames.size());
    for (rte_mbuf* frame : frames.subspan(taken)) {
      if ((frame->packet_type & kind_vital) != 0 && packets_in(kept()) < kept_.size()) {
        kept_[kept_count_++] = frame;
      } else {
        const unsigned lost = packets_in({&frame, 1});
        drops.count_on(Drops::interface_of(frame), Drop::send_queue_full, lost);
        packets -= lost;
        rte_pktmbuf_free(frame);
      }
    }
    return packets;
  }

  bool has_kept() const noexcept { return kept_count_ != 0; }
  // Call it on every poll.
  void send_kept() noexcept {
    if (kept_count_ == 0) return;
    const unsigned sent = rte_eth_tx_burst(port_, queue_, kept_.data(), kept_count_);
    std::shift_left(kept_.begin(), kept_.begin() + kept_count_, sent);
    kept_count_ -= sent;
  }

 private:
  // A super-packet is a buffer of headers, and then one for each of the packets that it stands for.
  static unsigned packets_in(Burst frames) noexcept {
    unsigned count = 0;
    for (const rte_mbuf* frame : frames) {
      count += (frame->ol_flags & RTE_MBUF_F_TX_TCP_SEG) != 0 ? frame->nb_segs - 1 : 1;
    }
    return count;
  }

  Burst kept() noexcept { return {kept_.data(), kept_count_}; }

  uint16_t port_;
  uint16_t queue_;
  unsigned kept_count_ = 0;
  std::array<rte_mbuf*, burst_size> kept_{};
};

}  // namespace ipoib
