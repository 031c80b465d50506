#pragma once

#include "datapath/feature.hpp"

namespace ipoib {

// An application's own step for packets that arrive on links. It comes before routes and rules,
// which therefore see its changes.
class Stage : Pinned {
 public:
  virtual ~Stage() = default;

  // Each packet has a valid IP header and no padding, and is not neighbour discovery. It may be
  // changed in place. Bit i of the result drops packets[i].
  virtual uint32_t process(unsigned worker, Burst packets) noexcept = 0;
};

// Runs a Stage as one of a worker's features.
class StageFeature final : public Feature {
 public:
  explicit StageFeature(unsigned worker) : worker_(worker) {}

  PacketMask apply(PacketBurst& burst, PacketMask chosen, Outcome& outcome) noexcept override {
    PacketMask refused = 0;
    for_each_part(chosen, burst_size, [&](PacketMask part) {
      std::array<rte_mbuf*, burst_size> shown;
      size_t count = 0;
      for (const size_t i : Indices{part}) shown[count++] = burst.mbuf(i);
      PacketMask unwanted = stage->process(worker_, {shown.data(), count});
      for (const size_t i : Indices{unwanted != 0 ? part : 0}) {
        refused |= (unwanted & 1) << i;
        unwanted >>= 1;
        outcome.reasons[i] = Drop::stage;
      }
    });
    if (outcome.trace != nullptr && chosen != 0 && refused == 0) {
      outcome.trace->add({.kind = TraceRecord::Step::Kind::stage});
    }
    return refused;
  }

  Stage* stage = nullptr;

 private:
  unsigned worker_;
};

}  // namespace ipoib
