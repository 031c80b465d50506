#pragma once

#include "bench/commands.hpp"
#include "bench/cost/gateway.hpp"

namespace ipoib::bench {

// The cost of the embedded fabric's verbs says nothing of an adapter's, so the option to use verbs
// exists only with an interposer.
void add_cost_command(CLI::App& app, const EalOptions& eal,
                      const cost::Interposer& interposer = {});

}  // namespace ipoib::bench
