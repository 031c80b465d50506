#pragma once

#include <compare>
#include <set>

#include "linux/links.hpp"

namespace ipoib::kernel {

// A subnet in which a host interface and a kernel IPoIB interface both have an address.
struct SharedSubnet {
  IpPrefix subnet;
  int host = 0;  // ifindexes
  int kernel = 0;
  IpAddress host_address;
  IpAddress kernel_address;

  auto operator<=>(const SharedSubnet&) const = default;
};

// Policy routing for shared subnets, where the main table would use whichever interface came first.
// The kernel's interface gets what comes from its own address, and rdma_cm, which can use no other.
// The host interface gets the rest, so that it meets the engine's rules and passes rp_filter.
// Each interface has a table for this. Nothing in the main table changes.
class SubnetRules : Pinned {
 public:
  explicit SubnetRules(Links& links) : links_(links) {}
  ~SubnetRules();

  // Also puts back what has gone, as routes do when an interface is set down. Throws Error.
  void set(const std::set<SharedSubnet>& subnets);

 private:
  void clear();

  Links& links_;
  std::set<SharedSubnet> subnets_;
};

}  // namespace ipoib::kernel
