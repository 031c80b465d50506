#include <linux/ip.h>

#include <algorithm>
#include <functional>

#include "base/error.hpp"
#include "linux/forwarding.hpp"
#include "linux/pass.hpp"
#include "linux/tap.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib::kernel {
namespace {

constexpr uint32_t first_vrf_table = 1001;

void mark(Pass& pass, int ifindex, Mark::Kind kind) {
  pass.links.add_mark(ifindex, {kind, pass.owner, ifindex});
}

// A VRF that was deleted thus gets its table again, if those before it have theirs.
uint32_t free_table(const Inventory& inventory) {
  std::set<uint32_t> taken;
  for (const auto& [name, netdev] : inventory) taken.insert(netdev.vrf_table.value_or(0));
  uint32_t table = first_vrf_table;
  while (taken.contains(table)) ++table;
  return table;
}

void create_vrf(Pass& pass, const std::string& name) {
  const uint32_t table = free_table(pass.inventory);
  const int ifindex = pass.links.create_vrf(name, table);
  pass.inventory[name].vrf_table = table;  // so that the next gets another
  mark(pass, ifindex, Mark::Kind::made);
}

void create_link(Pass& pass, const std::string& name) {
  const auto left = pass.inventory.find(name);
  if (left != pass.inventory.end() && left->second.is_tap && left->second.mark &&
      !left->second.is_held) {
    pass.links.remove_mark(left->second.ifindex(), *left->second.mark);
    return mark(pass, left->second.ifindex(), Mark::Kind::made);
  }
  // Marked first, so that a crash leaves nothing that the next daemon would not adopt.
  const FileDescriptor queue = create_tap(name);
  mark(pass, pass.links.index_of(name), Mark::Kind::made);
  keep_tap(queue);
}

void create_missing(Pass& pass) {
  bool any = false;
  const auto create = [&](const std::string& name, const auto& how) {
    any |= pass.restore(name, "Linux has no such interface", [&] { how(pass, name); });
    pass.scope.note(name, Loss::everything);
  };
  for (const std::string& name : pass.wanted.vrfs) {
    if (pass.vrf(name) == nullptr) create(name, create_vrf);
  }
  for (const auto& [name, wanted] : pass.wanted.links) {
    if (pass.link(name) == nullptr && !wanted.is_shared) create(name, create_link);
  }
  if (any) pass.update_inventory();
}

void mend_state(Pass& pass, const Netdev& netdev) {
  if (netdev.link.up || pass.scope.loss_of(netdev.name) != Loss::everything) return;
  // `doctor` words this from the engine's side.
  if (pass.only_looks && netdev.is_tap) return;
  pass.mend(netdev.name, "it is set down", [&] { pass.links.set_up(netdev.ifindex()); });
}

// Returns whether IPv6 has started afresh on it.
bool mend_device(Pass& pass, const Netdev& netdev, const WantedLink& wanted) {
  const std::string& name = netdev.name;
  const bool is_new = netdev.uses_arp;
  if (pass.scope.loss_of(name) != Loss::everything && !pass.scope.changed_devices.contains(name)) {
    return false;
  }
  if (netdev.mac != wanted.mac) {
    pass.mend(name, fmt::format("its MAC is {}, not {}", netdev.mac, wanted.mac),
              [&] { pass.links.set_mac(netdev.ifindex(), wanted.mac); });
  }
  if (netdev.link.mtu == wanted.mtu || (wanted.is_mtu_provisional && !is_new)) return false;
  return pass.mend(name, fmt::format("its MTU is {}, not {}", netdev.link.mtu, wanted.mtu), [&] {
    pass.links.set_mtu(netdev.ifindex(), wanted.mtu);
  }) && netdev.link.mtu < least_ipv6_mtu;
}

void mend_master(Pass& pass, const Netdev& netdev, const WantedLink& wanted) {
  const Netdev* vrf = pass.vrf(wanted.vrf);
  if (vrf == nullptr && !wanted.vrf.empty()) return;
  const int master = vrf != nullptr ? vrf->ifindex() : 0;
  if (netdev.link.master == master || (pass.scope.loss_of(netdev.name) != Loss::everything &&
                                       pass.scope.loss_of(wanted.vrf) != Loss::everything)) {
    return;
  }
  pass.mend(netdev.name,
            vrf != nullptr ? fmt::format("it is not in the VRF {}", wanted.vrf)
                           : "it has a master, but the file gives it no VRF",
            [&] { pass.links.set_master(netdev.ifindex(), master); });
  pass.scope.note(netdev.name, Loss::ipv6_and_routes);
}

void mend_ipv6(Pass& pass, const Netdev& netdev, const WantedLink& wanted, bool is_new) {
  const auto turn_off = [&] { pass.links.turn_off_ipv6_autoconfiguration(netdev.ifindex()); };
  if (is_new || netdev.generates_ipv6_addresses) {
    pass.mend(netdev.name, "Linux makes up IPv6 addresses for it", turn_off);
  } else if (netdev.solicits_routers) {
    pass.attempt(turn_off);
  }
  const auto is_ipv6 = [](const IpPrefix& own) { return !own.address.is_v4(); };
  if (netdev.has_ipv6_disabled && std::ranges::any_of(wanted.addresses, is_ipv6) &&
      pass.scope.is_everything) {
    pass.mend(netdev.name, "it has IPv6 off", [&] { pass.links.enable_ipv6(netdev.ifindex()); });
  }
}

void mend_tap(Pass& pass, const Netdev& netdev, const WantedLink& wanted) {
  const int ifindex = netdev.ifindex();
  // The port that opens it turns its carrier on, which must not make it run.
  if (!netdev.is_held) pass.attempt([&] { pass.links.set_dormant(ifindex, true); });
  const bool has_ipv6_again = mend_device(pass, netdev, wanted);
  if (has_ipv6_again) pass.scope.note(netdev.name, Loss::ipv6_and_routes);
  const Loss loss = pass.scope.loss_of(netdev.name);
  if (loss != Loss::none) {
    turn_on_forwarding(pass, netdev, has_ipv6_again || netdev.generates_ipv6_addresses);
    mend_ipv6(pass, netdev, wanted, has_ipv6_again);
  }
  if (loss == Loss::everything && netdev.uses_arp) {
    pass.mend(netdev.name, "it has ARP on", [&] { pass.links.turn_off_arp(ifindex); });
  }
  // Without it, removing a subnet's first address would take the others along.
  if (loss == Loss::everything && !netdev.promotes_secondaries) {
    pass.attempt(
        [&] { pass.links.set_ipv4_setting(ifindex, IPV4_DEVCONF_PROMOTE_SECONDARIES, 1); });
  }
  mend_master(pass, netdev, wanted);
  if (wanted.vrf.empty() || pass.vrf(wanted.vrf) != nullptr) mend_state(pass, netdev);
}

// Returns whether it removed any.
bool remove_own(Pass& pass, const std::function<bool(const Netdev&)>& is_unwanted) {
  bool any = false;
  for (const auto& entry : pass.inventory) {
    const Netdev& netdev = entry.second;
    if (!netdev.is_marked(Mark::Kind::made, pass.owner) || !is_unwanted(netdev)) continue;
    remove_ipv4_addresses(pass, netdev);
    any |= pass.mend(netdev.name, "the file does not have it",
                     [&] { pass.links.remove(netdev.ifindex()); });
    std::erase_if(pass.claims.addresses,
                  [&](const auto& claim) { return claim.first == netdev.ifindex(); });
  }
  if (any) pass.update_inventory();
  return any;
}

}  // namespace

void mend_links(Pass& pass) {
  create_missing(pass);
  for (const std::string& name : pass.wanted.vrfs) {
    if (const Netdev* vrf = pass.vrf(name)) mend_state(pass, *vrf);
  }
  for (const auto& entry : pass.wanted.links) {
    const Netdev* netdev = pass.link(entry.first);
    if (netdev == nullptr) continue;
    if (!entry.second.is_shared) {
      mend_tap(pass, *netdev, entry.second);
    } else if (!netdev->mark) {
      pass.attempt([&] { mark(pass, netdev->ifindex(), Mark::Kind::used); });
      pass.scope.note(entry.first, Loss::everything);
    }
  }
  pass.update_inventory();
}

bool remove_unwanted_links(Pass& pass, bool spares_those_in_use) {
  const bool any_taps = remove_own(pass, [&](const Netdev& netdev) {
    const auto wanted = pass.wanted.links.find(netdev.name);
    return netdev.is_tap && (wanted == pass.wanted.links.end() || wanted->second.is_shared) &&
           !(spares_those_in_use && netdev.is_held);
  });
  const bool any_vrfs = remove_own(pass, [&](const Netdev& netdev) {
    if (netdev.is_tap || std::ranges::count(pass.wanted.vrfs, netdev.name) != 0) return false;
    // Without their VRF they would be in the default one, so they move first, or else go down.
    for (const auto& entry : pass.inventory) {
      const Netdev& tenant = entry.second;
      if (tenant.link.master != netdev.ifindex() || !tenant.is_tap || !tenant.mark) continue;
      if (!pass.wanted.links.contains(netdev.name)) return false;
      pass.attempt([&] { pass.links.set_down(tenant.ifindex()); });
    }
    return true;
  });
  return any_taps || any_vrfs;
}

// Once their addresses and routes have gone.
void release_shared_links(Pass& pass) {
  for (const auto& entry : pass.inventory) {
    const Netdev& netdev = entry.second;
    if (!netdev.is_marked(Mark::Kind::used, pass.owner) || netdev.link.ipoib ||
        pass.wanted.links.contains(netdev.name)) {
      continue;
    }
    pass.attempt([&] { pass.links.remove_mark(netdev.ifindex(), netdev.mark.value()); });
  }
}

}  // namespace ipoib::kernel
