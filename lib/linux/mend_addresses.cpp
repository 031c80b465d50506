#include <sys/socket.h>

#include <linux/if_addr.h>
#include <linux/ip.h>

#include <algorithm>

#include "base/log.hpp"
#include "linux/pass.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib::kernel {
namespace {

class LinkAddresses {
 public:
  LinkAddresses(Pass& pass, const Netdev& netdev, const WantedLink& wanted)
      : pass_(pass),
        netdev_(netdev),
        wanted_(wanted),
        loss_(pass.scope.loss_of(netdev.name)),
        // Setting a link down takes its IPv6 addresses, and is reported by itself.
        has_ipv6_(netdev.link.mtu >= least_ipv6_mtu && (netdev.link.up || !pass.only_looks)) {}

  void add_missing() {
    for (const IpPrefix& address : wanted_.addresses) {
      if (is_in_scope(address)) add(address);
    }
    if (wanted_.link_local && is_in_scope(*wanted_.link_local)) add_link_local(*wanted_.link_local);
  }

  void remove_unwanted() {
    for (const auto& [address, protocol] : netdev_.addresses) {
      if (is_in_scope(address) && !is_wanted(address) && is_ours(address, protocol))
        remove(address);
    }
  }

 private:
  bool is_in_scope(const IpPrefix& address) const {
    return address.address.is_v4() ? loss_ == Loss::everything : loss_ != Loss::none && has_ipv6_;
  }

  bool is_wanted(const IpPrefix& address) const {
    return address == wanted_.link_local || std::ranges::count(wanted_.addresses, address) != 0;
  }

  bool is_ours(const IpPrefix& address, uint8_t protocol) const {
    if (protocol == own_protocol || pass_.claims.addresses.contains({netdev_.ifindex(), address}))
      return true;
    // Linux makes one up when the MTU comes back, before it can be told not to.
    return !wanted_.is_shared &&
           (protocol == IFAPROT_KERNEL_LL || address.address == link_local_address(netdev_.mac));
  }

  void add(const IpPrefix& address) {
    const auto install = [&] {
      // IPv6 takes an address of another length for the same one.
      for (const auto& [other, protocol] : netdev_.addresses) {
        if (other == address || other.address != address.address || other.address.is_v4()) continue;
        if (wanted_.is_shared && !is_ours(other, protocol)) return;
        pass_.links.remove_address(netdev_.ifindex(), other);
      }
      pass_.links.add_address(netdev_.ifindex(), address);
      pass_.claims.addresses.emplace(netdev_.ifindex(), address);
    };
    const auto present = netdev_.addresses.find(address);
    if (present == netdev_.addresses.end()) {
      pass_.restore(netdev_.name, fmt::format("it lacks the address {}", address), install);
    } else if (present->second != own_protocol && !wanted_.is_shared) {
      pass_.attempt(install);
    }
  }

  void add_link_local(const IpPrefix& address) {
    if (!netdev_.has_ipv6_disabled && pass_.links.has_ipv6()) return add(address);
    if (!pass_.only_looks) log::info("{}: no IPv6 on the host", netdev_.name);
  }

  void remove(const IpPrefix& address) {
    pass_.mend(netdev_.name, fmt::format("the file does not give it the address {}", address), [&] {
      // Or a subnet's first address would take the others along.
      const auto promote = [&](uint32_t value) {
        if (netdev_.promotes_secondaries || !address.address.is_v4()) return;
        pass_.links.set_ipv4_setting(netdev_.ifindex(), IPV4_DEVCONF_PROMOTE_SECONDARIES, value);
      };
      promote(1);
      pass_.links.remove_address(netdev_.ifindex(), address);
      promote(0);
      pass_.claims.addresses.erase({netdev_.ifindex(), address});
    });
  }

  Pass& pass_;
  const Netdev& netdev_;
  const WantedLink& wanted_;
  Loss loss_;
  bool has_ipv6_;
};

void for_each_link(Pass& pass, void (LinkAddresses::*work)()) {
  const WantedLink nothing{.is_shared = true};
  for (const auto& [name, netdev] : pass.inventory) {
    const auto wanted = pass.wanted.links.find(name);
    if (wanted != pass.wanted.links.end() && pass.link(name) != nullptr) {
      (LinkAddresses(pass, netdev, wanted->second).*work)();
    } else if (netdev.is_marked(Mark::Kind::used, pass.owner) && !netdev.link.ipoib) {
      (LinkAddresses(pass, netdev, nothing).*work)();
    }
  }
}

}  // namespace

// The new before the old: with its last IPv4 address, an interface loses every route by it.
void add_addresses(Pass& pass) { for_each_link(pass, &LinkAddresses::add_missing); }
void remove_addresses(Pass& pass) { for_each_link(pass, &LinkAddresses::remove_unwanted); }

void remove_ipv4_addresses(Pass& pass, const Netdev& netdev) {
  for (const auto& entry : netdev.addresses) {
    if (!entry.first.address.is_v4()) continue;
    pass.attempt([&] { pass.links.remove_address(netdev.ifindex(), entry.first); });
  }
}

}  // namespace ipoib::kernel
