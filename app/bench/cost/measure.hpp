#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/time.hpp"
#include "bench/cost/gateway.hpp"

namespace ipoib::bench::cost {

struct Plan {
  std::vector<Direction> directions;
  Duration duration{};  // of a round
  unsigned rounds = 1;
  unsigned changes_per_second = 0;
  Interposer interposer;
};

struct Round {
  uint64_t delivered = 0;
  Duration worker_time{};  // of all of them, less the devices'
  Duration elapsed{};
  uint64_t changes = 0;
  uint64_t renewals = 0;  // of leases

  double nanoseconds_per_packet() const { return double(worker_time.count()) / double(delivered); }
};

struct Result {
  Direction direction{};
  std::vector<Round> rounds;
  // With rules, each round is followed by one without, and with payloads by one of bare Hyperscan.
  std::vector<double> ns_without_rules;
  std::vector<double> ns_of_bare_scan;
  // From the first packet to the last, warm-up included.
  uint64_t lost = 0;
  std::map<std::string, uint64_t> drops;  // if any was lost
  uint64_t checked = 0;
  uint64_t checked_for_order = 0;

  Round median() const;
};

// After EAL has started. Throws Error if a packet comes out wrong or out of order.
std::vector<Result> measure(const Workload& workload, const Plan& plan);

}  // namespace ipoib::bench::cost
