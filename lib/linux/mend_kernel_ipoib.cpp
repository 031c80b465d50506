#include <linux/ip.h>

#include <algorithm>

#include "base/error.hpp"
#include "linux/pass.hpp"
#include "protocol/wire/link_address.hpp"

// While the engine has an InfiniBand interface, the kernel's own IPoIB interfaces make room:
//
// - They use only their own addresses in ARP. By default Linux answers for every address of the
//   host on every interface, so nodes would send the gateway's traffic to the kernel.
// - One on the engine's port and partition gives up the IPv6 link-local address, which both form
//   from the GUID, and gets another. Without one it could not solicit neighbours for rdma_cm.
namespace ipoib::kernel {
namespace {

constexpr uint32_t own_addresses_only = 1;  // arp_ignore; 2 and 8 are stricter
constexpr uint32_t best_own_address = 2;    // arp_announce

void set_arp(Pass& pass, const Netdev& netdev, uint32_t ignore, uint32_t announce) {
  pass.links.set_ipv4_setting(netdev.ifindex(), IPV4_DEVCONF_ARP_IGNORE, ignore);
  pass.links.set_ipv4_setting(netdev.ifindex(), IPV4_DEVCONF_ARP_ANNOUNCE, announce);
}

void restrict_arp(Pass& pass, const Netdev& netdev) {
  const bool is_strict =
      netdev.arp_ignore == own_addresses_only || netdev.arp_ignore == 2 || netdev.arp_ignore == 8;
  if (is_strict && netdev.arp_announce == best_own_address) return;
  pass.mend(netdev.name, "it uses the gateway's addresses in ARP", [&] {
    set_arp(pass, netdev, is_strict ? netdev.arp_ignore : own_addresses_only, best_own_address);
  });
}

// A value that someone has set since is theirs.
void restore_arp(Pass& pass, const Netdev& netdev, const Mark& mark) {
  set_arp(pass, netdev,
          netdev.arp_ignore == own_addresses_only ? mark.arp_ignore : netdev.arp_ignore,
          netdev.arp_announce == best_own_address ? mark.arp_announce : netdev.arp_announce);
}

bool collides(const Pass& pass, const IpoibLink& ipoib) {
  return std::ranges::any_of(pass.wanted.ipoib, [&](const auto& entry) {
    return entry.second.port == ipoib.port && entry.second.pkey.same_partition(ipoib.pkey);
  });
}

void mend_link_local(Pass& pass, const Netdev& netdev, const IpoibLink& ipoib) {
  const IpPrefix usual{link_local_address(ipoib.port), 64};
  IpPrefix substitute = usual;
  substitute.address.bytes[8] &= ~0x02;  // the universal bit, which every GUID has
  const IpPrefix& unwanted = collides(pass, ipoib) ? usual : substitute;
  if (!netdev.addresses.contains(unwanted)) return;
  pass.mend(netdev.name, fmt::format("it has the address {}", unwanted), [&] {
    pass.links.remove_address(netdev.ifindex(), unwanted);
    pass.links.add_address(netdev.ifindex(), unwanted == usual ? substitute : usual,
                           /*protocol=*/0);
  });
}

}  // namespace

void mend_kernel_ipoib(Pass& pass) {
  for (const auto& entry : pass.inventory) {
    const Netdev& netdev = entry.second;
    const bool is_ours = netdev.is_marked(Mark::Kind::used, pass.owner);
    if (!netdev.link.ipoib || (pass.wanted.ipoib.empty() && !is_ours)) continue;
    if (is_ours || !netdev.mark || collides(pass, *netdev.link.ipoib)) {
      mend_link_local(pass, netdev, *netdev.link.ipoib);
    }
    if (pass.wanted.ipoib.empty()) {
      pass.attempt([&] {
        restore_arp(pass, netdev, netdev.mark.value());
        pass.links.remove_mark(netdev.ifindex(), netdev.mark.value());
      });
      continue;
    }
    if (!netdev.mark) {
      pass.attempt([&] {
        pass.links.add_mark(netdev.ifindex(), {Mark::Kind::used, pass.owner, netdev.ifindex(),
                                               netdev.arp_ignore, netdev.arp_announce});
      });
    }
    restrict_arp(pass, netdev);
  }
}

}  // namespace ipoib::kernel
