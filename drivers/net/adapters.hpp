#pragma once

#include <memory>
#include <vector>

#include "hca/soft/fabric.hpp"
#include "net/arguments.hpp"

namespace ipoib::net {

// Where a port's HCA comes from: the machine, or an embedded fabric of the port's own.
class Adapters : Pinned {
 public:
  explicit Adapters(const Arguments& arguments);

  hca::Provider& provider() { return *provider_; }
  // Null on a real adapter.
  hca::soft::Fabric* embedded() { return embedded_; }
  // Runs the embedded fabric, whose load goes to these QPs of the port.
  void advance(Instant now, const hca::Identity& port, const std::vector<Qpn>& qpns);

 private:
  void start_load(hca::soft::PortIndex port);

  std::unique_ptr<hca::Provider> provider_;
  hca::soft::Fabric* embedded_ = nullptr;
  Load load_;
  std::vector<Qpn> loaded_;
};

}  // namespace ipoib::net
