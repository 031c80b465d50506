#include "bench/traffic/search.hpp"

#include <algorithm>

namespace ipoib::bench {
namespace {

// The rate that was really sent, which may be below the offered one.
double load_of(const Trial& trial) {
  return trial.fell_short() ? double(trial.sent) / trial.seconds : trial.offered;
}

struct Bracket {
  const Trial* passed = nullptr;  // with the highest offer
  const Trial* failed = nullptr;  // under the lowest load
};

Bracket bracket_of(std::span<const Trial> trials) {
  Bracket found;
  for (const Trial& trial : trials) {
    if (trial.passed()) {
      if (found.passed == nullptr || trial.offered > found.passed->offered) found.passed = &trial;
    } else if (found.failed == nullptr || load_of(trial) < load_of(*found.failed)) {
      found.failed = &trial;
    }
  }
  return found;
}

}  // namespace

std::optional<double> next_rate(std::span<const Trial> trials, const SearchRange& range) {
  if (trials.empty()) return range.max_rate;
  const auto [passed, failed] = bracket_of(trials);
  if (failed == nullptr) return std::nullopt;
  const double high = load_of(*failed);
  if (passed == nullptr) {
    if (high <= range.min_rate) return std::nullopt;
    return std::max(high / 2, range.min_rate);
  }
  if (high - passed->offered <= range.resolution * high) return std::nullopt;
  return (passed->offered + high) / 2;
}

Conclusion conclude(std::span<const Trial> trials) {
  Conclusion conclusion;
  for (const Trial& trial : trials) {
    if (trial.passed()) conclusion.rate = std::max(conclusion.rate, trial.arrival_rate());
  }
  const auto [passed, failed] = bracket_of(trials);
  if (passed != nullptr && passed->fell_short()) {
    conclusion.limit = Limit::generator;
  } else if (failed != nullptr) {
    conclusion.limit = failed->limit();
  }
  return conclusion;
}

}  // namespace ipoib::bench
