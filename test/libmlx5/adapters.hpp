#pragma once

#include "infiniband/soft/fabric.hpp"

namespace ipoib::libmlx5 {

// The embedded fabric's ports, as ConnectX adapters under the installed libmlx5: it makes every
// queue, and the fabric serves those. The fabric must serve its rings in steps.
class Adapters final : public hca::Provider {
 public:
  explicit Adapters(hca::soft::Fabric& fabric) : fabric_(fabric) {}

  hca::Identity find(const hca::Selector& selector) override { return fabric_.find(selector); }
  std::unique_ptr<hca::Hca> open(const hca::Identity& port) override;

 private:
  hca::soft::Fabric& fabric_;
};

}  // namespace ipoib::libmlx5
