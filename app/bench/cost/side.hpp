#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "base/handle.hpp"
#include "bench/cost/workload.hpp"

namespace ipoib::bench::cost {

// The network on one side of the gateway: a source of packets, and a sink for them.
class Side : Pinned {
 public:
  static constexpr size_t most_samples = 8192;

  virtual ~Side() = default;

  // On the worker: its device takes what was sent, and delivers up to `count` packets. Returns how
  // many.
  virtual uint32_t step(size_t worker, uint32_t count) = 0;

  // Offers the packets in that order, each flow to one worker.
  virtual void play(std::span<const Label> labels, bool in_a_loop) = 0;
  virtual void stop() = 0;
  virtual uint64_t generated() const = 0;

  // Forgets earlier samples.
  virtual void sample(uint32_t one_in) = 0;
  virtual uint64_t delivered() const = 0;
  // Once nothing flows: the samples, in order of arrival. Throws Error if one is wrong.
  virtual std::vector<Label> check_samples() = 0;
};

// Numbers the different labels of a cycle, so that each packet is stored once.
class LabelIndex {
 public:
  // Calls `add` first, if the label is new.
  uint32_t index_of(Label label, const auto& add) {
    const auto [known, is_new] =
        indices_.try_emplace(uint64_t{label.flow} << 32 | label.number, indices_.size());
    if (is_new) add();
    return known->second;
  }

 private:
  std::unordered_map<uint64_t, uint32_t> indices_;
};

}  // namespace ipoib::bench::cost
