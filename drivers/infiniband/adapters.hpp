#pragma once

#include <memory>
#include <set>

#include "config/config.hpp"
#include "infiniband/soft/fabric.hpp"
#include "infiniband/verbs/provider.hpp"

namespace ipoib {

// Real adapters, and the embedded fabric once a configuration names one of its devices.
class Adapters final : public hca::Provider {
 public:
  // Gives the embedded fabric the partition and the hosts that the interface asks for.
  void prepare(const config::InfinibandInterface& interface) override;
  void step(Instant now) override;
  hca::Identity find(const hca::Selector& selector) override;
  std::unique_ptr<hca::Hca> open(const hca::Identity& port) override;
  std::unique_ptr<hca::OverrunCounter> count_overruns(const hca::Identity& port) override;

  // Made on first use.
  hca::soft::Fabric& embedded();

 private:
  hca::Provider& provider_of(const std::string& device);

  hca::VerbsProvider verbs_;
  std::unique_ptr<hca::soft::Fabric> embedded_;
  std::set<std::string> embedded_guids_;  // by which a port is reopened
  std::set<Pkey> partitions_{default_pkey};
  std::set<std::tuple<Pkey, std::optional<IpPrefix>, std::optional<IpPrefix>>> hosts_;
};

}  // namespace ipoib
