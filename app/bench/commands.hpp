#pragma once

#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming): the library's name
class App;
}

namespace ipoib::bench {

// The program's name, then whatever stood before `--`. A subcommand that needs EAL starts it.
using EalOptions = std::vector<std::string>;

// Each adds one subcommand, whose callback does the work and throws Error if it fails.
void add_cost_command(CLI::App& app, const EalOptions& eal);
// `throughput`, `latency`, `reflect` and `report`.
void add_traffic_commands(CLI::App& app, const EalOptions& eal);

}  // namespace ipoib::bench
