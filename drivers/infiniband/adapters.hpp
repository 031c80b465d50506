#pragma once

#include <map>
#include <memory>
#include <set>
#include <vector>

#include "config/config.hpp"
#include "infiniband/soft/fabric.hpp"
#include "infiniband/verbs/provider.hpp"

namespace ipoib {

// Real adapters, and the embedded fabric once a configuration names one of its devices.
class Adapters final : public hca::Provider {
 public:
  // Gives the embedded fabric the interface's partition.
  void prepare(const config::InfinibandInterface& interface) override;
  // Gives it the hosts that they ask for. Those that it has are given their new addresses.
  void follow(std::span<const config::InfinibandInterface> interfaces) override;
  void step(Instant now) override;
  hca::Identity find(const hca::Selector& selector) override;
  std::unique_ptr<hca::Hca> open(const hca::Identity& port) override;
  std::unique_ptr<hca::OverrunCounter> count_overruns(const hca::Identity& port) override;

  // Made on first use.
  hca::soft::Fabric& embedded();

 private:
  struct Host {
    hca::soft::HostIndex index;
    hca::soft::HostSpec spec;  // with no address once it is not wanted
  };

  hca::Provider& provider_of(const std::string& device);

  hca::VerbsProvider verbs_;
  std::unique_ptr<hca::soft::Fabric> embedded_;
  std::set<std::string> embedded_guids_;  // by which a port is reopened
  std::set<Pkey> partitions_{default_pkey};
  std::map<Pkey, std::vector<Host>> hosts_;
};

}  // namespace ipoib
