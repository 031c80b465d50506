#include "linux/administrator.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "linux/tap.hpp"

namespace ipoib::kernel {
namespace {

const Netdev* named(const Inventory& inventory, const std::string& name) {
  const auto found = inventory.find(name);
  return found == inventory.end() ? nullptr : &found->second;
}

void require_ipv6(const Links& links, const std::string& name, const WantedLink& link) {
  for (const IpPrefix& address : link.addresses) {
    if (address.address.is_v4() || links.has_ipv6()) continue;
    throw Error(
        "cannot add the address {} on {}: IPv6 is off on this host; set the sysctl "
        "net.ipv6.conf.default.disable_ipv6 to 0, or remove the address",
        address, name);
  }
}

}  // namespace

bool Administrator::check(const Wanted& wanted, bool shares_taps) const {
  Links links;
  const Inventory inventory = read_inventory();
  bool adopts = false;
  for (const auto& [name, link] : wanted.links) {
    if (link.is_shared) continue;
    const Netdev* netdev = named(inventory, name);
    if (netdev == nullptr || netdev->is_marked(Mark::Kind::made, owner_)) require_tap_support(name);
    require_ipv6(links, name, link);
    if (netdev == nullptr) continue;
    const bool is_ours = netdev->is_marked(Mark::Kind::made, owner_);
    // A dead daemon's is anyone's to adopt.
    const bool is_left = netdev->is_tap && netdev->mark && !netdev->is_held;
    if (!is_left && !(is_ours && (shares_taps || !netdev->is_held))) {
      throw Error(
          "an interface named {} exists already: choose another name, or stop whatever made it",
          name);
    }
    adopts = true;
  }
  for (const std::string& name : wanted.vrfs) {
    const Netdev* netdev = named(inventory, name);
    if (netdev != nullptr && netdev->vrf_table) continue;
    if (netdev != nullptr && !netdev->is_marked(Mark::Kind::made, owner_)) {
      throw Error("{} exists and is not a VRF; choose another name", name);
    }
    links.require_vrf_support(name);
  }
  return adopts;
}

std::unique_ptr<Pass> Administrator::begin(const Wanted& wanted, Scope scope) {
  return std::make_unique<Pass>(wanted, claims_, std::move(scope), owner_);
}

void Administrator::set_links_and_addresses(Pass& pass) {
  // They may have a name that is now wanted for something else.
  if (pass.scope.is_everything) remove_unwanted_links(pass, /*spares_those_in_use=*/true);
  mend_links(pass);
  // Before the host has our addresses, for which a kernel IPoIB interface would answer ARP.
  mend_kernel_ipoib(pass);
  add_addresses(pass);
}

void Administrator::set_routes(Pass& pass) {
  pass.update_inventory();
  remove_addresses(pass);
  pass.update_inventory();
  mend_subnet_rules(pass);
  mend_routes(pass);
}

void Administrator::remove_unwanted(Pass& pass) {
  if (!pass.scope.is_everything) return;
  release_shared_links(pass);
  // A route of the file may have been kept out by the subnet of one that has gone.
  if (remove_unwanted_links(pass, /*spares_those_in_use=*/false)) mend_routes(pass);
}

void Administrator::clear() {
  const Wanted nothing;
  const std::unique_ptr<Pass> pass = begin(nothing, {.is_everything = true});
  if (!pass->has_own_marks() && claims_.routes.empty()) return;
  set_routes(*pass);
  mend_kernel_ipoib(*pass);
  remove_unwanted(*pass);
  for (const std::string& fault : pass->faults) log::warning("{}", fault);
}

std::vector<Drift> find_drift(const Wanted& wanted, Owner owner) {
  Claims none;
  Pass pass{.wanted = wanted, .claims = none, .owner = owner, .only_looks = true};
  Administrator::set_links_and_addresses(pass);
  Administrator::set_routes(pass);
  return std::move(pass.drifts);
}

}  // namespace ipoib::kernel
