#pragma once

#include <memory>
#include <set>

#include "config/config.hpp"
#include "hca/soft/fabric.hpp"
#include "hca/verbs/provider.hpp"

namespace ipoib {

// Real adapters, and the embedded fabric once a configuration names one of its devices.
class Devices final : public hca::Provider {
 public:
  // Gives the embedded fabric the partitions and hosts that the configuration asks for.
  Devices& prepare(const config::Config& config);
  void advance(Instant now);

  hca::Identity find(const hca::Selector& selector) override;
  std::unique_ptr<hca::Hca> open(const hca::Identity& port) override;

 private:
  hca::soft::Fabric& embedded();
  hca::Provider& provider_of(const std::string& device);

  hca::VerbsProvider verbs_;
  std::unique_ptr<hca::soft::Fabric> embedded_;
  std::set<std::string> embedded_guids_;  // by which a port is reopened
  std::set<Pkey> partitions_{default_pkey};
  std::set<std::tuple<Pkey, std::optional<IpPrefix>, std::optional<IpPrefix>>> hosts_;
};

}  // namespace ipoib
