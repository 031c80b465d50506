// `dpdk-ipoib-bench cost`, with the installed libmlx5 between the engine and the embedded fabric.
#include "bench/cost/command.hpp"
#include "libmlx5/adapters.hpp"

int main(int argc, char** argv) {
  using namespace ipoib;
  return bench::run_program(argc, argv, [](CLI::App& app, const bench::EalOptions& eal) {
    bench::add_cost_command(app, eal, [](hca::soft::Fabric& fabric) {
      return std::make_unique<libmlx5::Adapters>(fabric);
    });
  });
}
