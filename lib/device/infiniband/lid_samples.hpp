#pragma once

#include <array>
#include <atomic>

#include "base/spsc_ring.hpp"
#include "device/queue.hpp"
#include "protocol/wire/infiniband.hpp"

namespace ipoib {

struct LidSample {
  IpAddress source;
  Lid lid{};
  InterfaceId interface = 0;
};

// Samples who sends from which LID, so that the control core notices a peer whose LID has changed.
// A worker reports each LID once, and again after the control core has forgotten it.
class LidSamples {
 public:
  static constexpr unsigned slices = 128;
  static constexpr uint8_t known = 1;

  // `known` or 0.
  uint8_t mark_of(Lid lid) const noexcept {
    return seen_[size_t(lid)].load(std::memory_order_relaxed);
  }
  bool is_new(Lid lid) const noexcept { return mark_of(lid) == 0; }
  void report(const LidSample& sample) noexcept {
    if (ring_.try_push(sample)) seen_[size_t(sample.lid)].store(known, std::memory_order_relaxed);
  }

  // For the control core.
  void forget(unsigned slice) noexcept {
    for (auto& seen : std::span(seen_).subspan(size_t{slice} * (lids / slices), lids / slices)) {
      seen.store(0, std::memory_order_relaxed);
    }
  }
  void drain(const auto& handle) { ring_.drain(ring_.capacity(), handle); }

 private:
  static constexpr unsigned lids = 0x10000;

  std::array<std::atomic<uint8_t>, lids> seen_{};  // a byte each, as every datagram reads one
  SpscRing<LidSample, 1024> ring_;
};

}  // namespace ipoib
