#pragma once

#include <ctime>
#include <functional>
#include <vector>

#include "bench/cost/workload.hpp"
#include "control/engine.hpp"
#include "infiniband/soft/fabric.hpp"

namespace ipoib::bench::cost {

// Puts something between the engine and the embedded fabric, such as a real provider.
using Interposer = std::function<std::unique_ptr<hca::Provider>(hca::soft::Fabric&)>;

// The daemon's engine, on every lcore and the embedded fabric.
class Gateway : Pinned {
 public:
  // `interposer` may be empty.
  Gateway(const Workload& workload, const Interposer& interposer);

  hca::soft::Fabric& fabric() { return fabric_; }
  Engine& engine() { return engine_; }
  Workers& workers() { return engine_.context().workers(); }
  Interface& interface(std::string_view name) { return *engine_.topology().find(name)->interface; }

  // One round of the control core.
  void step(Duration patience);
  // Steps until `done`. Throws Error if that takes too long.
  void await(std::string_view what, const std::function<bool()>& done);
  Duration time_of_worker(size_t worker) const;

 private:
  EventLoop loop_;
  hca::soft::Fabric fabric_;
  std::unique_ptr<hca::Provider> interposed_;
  Engine engine_;
  std::vector<clockid_t> clocks_;
};

}  // namespace ipoib::bench::cost
