#pragma once

#include <optional>
#include <span>

#include "bench/traffic/results.hpp"

// The search for the highest rate without loss: RFC 2544 section 26.1.
namespace ipoib::bench {

struct SearchRange {
  double min_rate = 100;
  double max_rate = unpaced;
  double resolution = 0.01;  // as a share of the rate
};

// The rate to offer after these trials. Nothing once the search is over.
std::optional<double> next_rate(std::span<const Trial> trials, const SearchRange& range);

struct Conclusion {
  double rate = 0;  // what arrived in the best trial without loss
  Limit limit = Limit::none;
};

Conclusion conclude(std::span<const Trial> trials);

}  // namespace ipoib::bench
