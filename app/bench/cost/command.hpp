#pragma once

#include "bench/commands.hpp"
#include "bench/cost/gateway.hpp"

namespace ipoib::bench {

// The embedded fabric's own verbs cost nothing like an adapter's, so only with an interposer is
// there an option to use verbs.
void add_cost_command(CLI::App& app, const EalOptions& eal,
                      const cost::Interposer& interposer = {});

}  // namespace ipoib::bench
