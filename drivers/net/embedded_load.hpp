#pragma once

#include <vector>

#include "infiniband/adapters.hpp"
#include "net/arguments.hpp"

namespace ipoib::net {

// The traffic that `embedded_load` asks of the embedded fabric's hosts.
class EmbeddedLoad : Pinned {
 public:
  EmbeddedLoad(Adapters& adapters, Load load);

  // Keeps the load on these QPs of the port.
  void aim_at(const hca::Identity& port, const std::vector<Qpn>& qpns);

 private:
  Adapters& adapters_;
  Load load_;
  std::vector<Qpn> loaded_;
};

}  // namespace ipoib::net
