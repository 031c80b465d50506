#pragma once

#include "manage/metrics/sampler.hpp"

namespace ipoib::monitoring {

// Answers /ipoib/list and /ipoib/metric on DPDK's telemetry socket. That belongs to the process,
// so of several at once only the first is heard.
class Telemetry : Pinned {
 public:
  static constexpr size_t samples_per_reply = 24;  // DPDK cuts a reply at 16 KB

  Telemetry();
  ~Telemetry();

  // For the control core, every tick.
  void advance(Engine& engine) { sampler_.serve(engine); }

 private:
  Sampler sampler_;
};

}  // namespace ipoib::monitoring
