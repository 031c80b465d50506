#pragma once

#include <set>
#include <string>
#include <tuple>

#include "config/config.hpp"
#include "control/routing/vrf.hpp"

namespace ipoib {

class Topology;

// The routes that the configuration gives, by its addresses and by its [[route]] tables.
class FileRoutes {
 public:
  // Installs the difference, for the members that `interfaces` names.
  void install(Topology& topology, const std::vector<config::Route>& routes,
               const std::set<std::string>& interfaces);

 private:
  std::set<std::tuple<std::string, IpPrefix, RouteSource>> installed_;
};

}  // namespace ipoib
