#pragma once

#include <span>
#include <vector>

#include "base/handle.hpp"
#include "bench/cost/workload.hpp"

namespace ipoib::bench::cost {

// The network on one side of the gateway: a source of packets, and a sink for them.
class Side : Pinned {
 public:
  static constexpr size_t most_samples = 8192;

  virtual ~Side() = default;

  // Offers the packets as fast as the workers take them, each flow to one worker.
  virtual void play(std::span<const Label> labels, bool in_a_loop) = 0;
  virtual void stop() = 0;
  virtual uint64_t generated() const = 0;

  // Forgets earlier samples.
  virtual void sample(uint32_t one_in) = 0;
  virtual uint64_t delivered() const = 0;
  // Once nothing flows: the samples, in order of arrival. Throws Error if one is wrong.
  virtual std::vector<Label> check_samples() = 0;
};

}  // namespace ipoib::bench::cost
