#pragma once

#include <memory>
#include <string>

#include "device/infiniband/hca.hpp"

namespace ipoib::hca {

// Real adapters, through libibverbs and libibumad.
class VerbsProvider final : public Provider {
 public:
  // Sets an environment variable for libibverbs, so create it before other threads read those.
  explicit VerbsProvider(std::string sysfs = "/sys");

  Identity find(const Selector& selector) override;
  std::unique_ptr<Hca> open(const Identity& port) override;
  std::unique_ptr<OverrunCounter> count_overruns(const Identity& port) override;

 private:
  std::string sysfs_;
};

}  // namespace ipoib::hca
