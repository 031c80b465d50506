#pragma once

#include <rte_ethdev.h>

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "control/link/context.hpp"
#include "net/port_state.hpp"

namespace ipoib::net {

// A port's counters at one moment. They only rise, so a reset is one of these to subtract.
struct Statistics {
  struct Flow {
    uint64_t packets = 0;
    uint64_t bytes = 0;
  };
  using Tally = std::array<uint64_t, drop_reason_count>;

  void add(const PortState& state);
  // The drops of the engine's parts, which last from a start to its stop.
  void add(const Context& context);
  void subtract(const Statistics& earlier);

  void fill(rte_eth_stats& stats) const;
  // Always the same names, in the same order.
  std::vector<std::pair<std::string, uint64_t>> extended() const;

  std::array<Flow, PmdQueues::capacity> received{};
  std::array<Flow, PmdQueues::capacity> sent{};
  Tally receive_drops{};
  Tally send_drops{};
  uint64_t from_strangers = 0;
  uint64_t copied = 0;
};

}  // namespace ipoib::net
