#pragma once

#include <algorithm>

#include "datapath/trace_record.hpp"
#include "device/queue.hpp"

namespace ipoib {

// A step that packets take only while something asks for it. The fast path brings it bursts, and
// the slow path bursts of one.
class Feature : Pinned {
 public:
  struct Outcome {
    PerPacket<Drop> reasons{};     // for the packets that are refused
    TraceRecord* trace = nullptr;  // of the only packet, if it is being traced
    bool is_trial = false;         // nothing is counted, and limits accept
  };

  virtual ~Feature() = default;

  // The chosen packets are valid IP without padding, of any versions and interfaces. Returns those
  // of them to drop, and frees nothing.
  virtual PacketMask apply(PacketBurst& burst, PacketMask chosen, Outcome& outcome) noexcept = 0;
};

// Features in a fixed order. `Place` is an enum that ends in `count`.
template <typename Place>
class FeatureList {
 public:
  // Null takes it out.
  void set(Place place, Feature* feature) noexcept {
    features_[size_t(place)] = feature;
    is_empty_ = std::ranges::count(features_, nullptr) == std::ssize(features_);
  }
  bool is_empty() const noexcept { return is_empty_; }

  PacketMask apply(PacketBurst& burst, PacketMask chosen,
                   Feature::Outcome& outcome) const noexcept {
    PacketMask refused = 0;
    for (Feature* feature : features_) {
      if (feature != nullptr) refused |= feature->apply(burst, chosen & ~refused, outcome);
    }
    return refused;
  }

 private:
  bool is_empty_ = true;
  std::array<Feature*, size_t(Place::count)> features_{};
};

// For all that arrives on a link, but for neighbour discovery.
enum class BeforeRouting : uint8_t { tap, stage, reverse_path, count };
// For what is about to leave by `outs`.
enum class AfterRouting : uint8_t { coming_rules, rules, count };

}  // namespace ipoib
