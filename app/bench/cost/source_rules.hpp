#pragma once

#include "bench/cost/gateway.hpp"
#include "control/routing/kernel_tables.hpp"
#include "datapath/routing_plan.hpp"

namespace ipoib::bench::cost {

// Gives the workers what two `ip rule`s by source would, with no need for Linux. Each has some of
// the peers, and a table of the same routes, in which the first network's is the default route.
class SourceRules : Pinned {
 public:
  SourceRules(Gateway& gateway, const Workload& workload);
  ~SourceRules();

 private:
  void fill_tables(Family family);

  Gateway& gateway_;
  KernelTables tables_;
  RoutingPlan plan_;
};

}  // namespace ipoib::bench::cost
