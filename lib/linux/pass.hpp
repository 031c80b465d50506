#pragma once

#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "linux/inventory.hpp"
#include "linux/links.hpp"
#include "linux/wanted.hpp"

namespace ipoib::kernel {

// One way in which the kernel differs from what is wanted.
struct Drift {
  std::string subject;
  std::string evidence;
  bool stops_traffic = false;
};

// With the metric.
using RouteId = std::pair<RouteKey, uint32_t>;

// What this process may remove although the kernel cannot say whose it is. Whether it is there is
// always read afresh.
struct Claims {
  std::set<std::pair<int, IpPrefix>> addresses;  // Linux keeps IFA_PROTO only since 5.18
  std::set<RouteId> routes;                      // with no interface, beside another daemon
  std::set<IpPrefix> subnets;                    // of rules, likewise
};

// One comparison of the kernel with what is wanted, which either mends each difference or only
// lists it. So `doctor` shows exactly what a reload would change.
struct Pass {
  const Wanted& wanted;
  Claims& claims;
  Scope scope{.is_everything = true};
  Owner owner{};
  bool only_looks = false;
  Links links{};
  Inventory inventory = read_inventory();
  std::set<SharedSubnet> shared_subnets{};
  std::vector<Drift> drifts{};        // if it only looks
  std::vector<std::string> faults{};  // what the kernel refused
  bool has_attempted = false;         // anything, since update_inventory()

  // Reads it again, unless this pass has changed nothing meanwhile.
  void update_inventory();
  // Unless it only looks. A refusal does not end the pass. Returns whether it succeeded.
  bool attempt(const std::function<void()>& change);
  bool mend(const std::string& subject, std::string evidence, const std::function<void()>& change);
  // The same, for what is missing, and so stops traffic.
  bool restore(const std::string& subject, std::string evidence,
               const std::function<void()>& change);

  // Null unless there is an interface of that name that can serve as the wanted link or VRF.
  const Netdev* link(const std::string& name) const;
  const Netdev* vrf(const std::string& name) const;
  // Whether this daemon, or another, has interfaces in this namespace.
  bool has_own_marks() const;
  bool has_other_owner() const;
};

// The steps of a pass, in their order. Those on links bring `inventory` up to date.
// Returns whether it removed any.
bool remove_unwanted_links(Pass& pass, bool spares_those_in_use);
void mend_links(Pass& pass);
void mend_kernel_ipoib(Pass& pass);
void add_addresses(Pass& pass);
void remove_addresses(Pass& pass);
// Before a link is deleted. While it has any route, that makes Linux walk every IPv4 table.
void remove_ipv4_addresses(Pass& pass, const Netdev& netdev);
void mend_subnet_rules(Pass& pass);
void mend_routes(Pass& pass);
void release_shared_links(Pass& pass);

}  // namespace ipoib::kernel
