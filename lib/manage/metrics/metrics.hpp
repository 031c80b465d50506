#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ipoib {
class Engine;
}  // namespace ipoib

namespace ipoib::monitoring {

struct Sample {
  std::vector<std::string> labels;  // their values
  uint64_t value = 0;
};
using Samples = std::vector<Sample>;

// The name says the rest: a counter's ends in _total, and a time is held in nanoseconds.
struct Metric {
  std::string_view name;
  std::vector<const char*> labels;
  std::string_view help;
  Samples (*read)(Engine&);

  std::string_view type() const { return name.ends_with("_total") ? "counter" : "gauge"; }
  bool is_time() const { return name.find("_seconds") != std::string_view::npos; }
  std::string text_of(uint64_t value) const;
};

// The one table behind Prometheus, DPDK telemetry and the manual.
std::span<const Metric> metrics();

// The samples of each metric, in the table's order.
using Snapshot = std::vector<Samples>;

// On the control core. Its cost does not grow with neighbours, paths or routes.
Snapshot take_snapshot(Engine& engine);

// Prometheus's text format, version 0.0.4.
std::string exposition(const Snapshot& snapshot);

}  // namespace ipoib::monitoring
