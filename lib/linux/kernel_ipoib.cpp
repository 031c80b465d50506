#include "linux/kernel_ipoib.hpp"

#include <linux/ip.h>
#include <linux/rtnetlink.h>

#include <algorithm>
#include <array>

#include "base/log.hpp"
#include "linux/messages.hpp"
#include "protocol/wire/link_address.hpp"

namespace ipoib::kernel {
namespace {

struct ArpSetting {
  uint16_t index;
  uint32_t value;
  std::array<uint32_t, 2> stricter;  // values that an administrator may keep
};
constexpr std::array arp_settings{ArpSetting{IPV4_DEVCONF_ARP_IGNORE, 1, {2, 8}},
                                  ArpSetting{IPV4_DEVCONF_ARP_ANNOUNCE, 2, {2, 2}}};

IpPrefix usual_link_local(Guid port) { return {link_local_address(port), 64}; }

// The same with the universal bit clear, which no GUID gives.
IpPrefix substitute_link_local(Guid port) {
  IpPrefix substitute = usual_link_local(port);
  substitute.address.bytes[8] &= ~0x02;
  return substitute;
}

bool has_subnet(const IpPrefix& own) {
  return own.length != 0 && own.length < own.address.bit_count() &&
         (own.address.is_v4() || !own.address.is_link_local());
}

bool covers(const IpPrefix& outer, const IpPrefix& inner) {
  return outer.length <= inner.length && outer.contains(inner.address);
}

void log_refusal(const auto& change) {
  try {
    change();
  } catch (const std::exception& error) {
    log::write(log::Level::warning, error.what());
  }
}

}  // namespace

KernelIpoib::~KernelIpoib() {
  for (const auto& entry : changes_) log_refusal([&] { restore(entry.first, entry.second); });
}

void KernelIpoib::set_engine_links(const std::vector<EngineLink>& links) {
  if (links == engine_links_) return;
  engine_links_ = links;
  is_stale_ = true;
  if (links.empty()) return;
  // The mirror would be too late: nodes are asking for our addresses while the daemon starts.
  const auto adjust_if_ipoib = [this](const Message& message) {
    const auto report = parse_link(message);
    if (report && report->link.ipoib) log_refusal([&] { adjust(report->link); });
  };
  log_refusal([&] {
    Netlink().dump(Request(RTM_GETLINK, 0, ifinfomsg{}), "list the interfaces", adjust_if_ipoib);
  });
}

bool KernelIpoib::is_relevant(int ifindex) const {
  const auto netdev = netdevs_.find(ifindex);
  return (netdev != netdevs_.end() && netdev->second.link.ipoib) ||
         std::ranges::count(engine_links_, ifindex, &EngineLink::ifindex) != 0;
}

void KernelIpoib::on_link(const Link& link) {
  is_stale_ |= link.ipoib || is_relevant(link.ifindex);
  if (link.gone) {
    netdevs_.erase(link.ifindex);
    changes_.erase(link.ifindex);
  } else {
    netdevs_[link.ifindex].link = link;
  }
}

void KernelIpoib::on_address(int ifindex, const IpPrefix& address, bool added) {
  is_stale_ |= is_relevant(ifindex);
  if (added) {
    netdevs_[ifindex].addresses.insert(address);
  } else if (const auto netdev = netdevs_.find(ifindex); netdev != netdevs_.end()) {
    netdev->second.addresses.erase(address);
  }
}

bool KernelIpoib::advance() {
  if (!std::exchange(is_stale_, false)) return false;
  std::map<int, HostSubnets> host_subnets;
  for (const auto& [ifindex, netdev] : netdevs_) {
    const Link& link = netdev.link;
    if (!link.ipoib || engine_links_.empty()) continue;
    log_refusal([&] { adjust(link); });
    host_subnets.emplace(ifindex, host_subnets_beside(link));
  }
  if (engine_links_.empty()) {
    for (const auto& entry : std::exchange(changes_, {})) {
      log_refusal([&] { restore(entry.first, entry.second); });
    }
  }
  const bool has_changed = host_subnets != host_subnets_;
  host_subnets_ = std::move(host_subnets);
  log_refusal([this] { rules_.set(shared_subnets()); });
  return has_changed;
}

auto KernelIpoib::host_subnets_beside(const Link& kernel) const -> HostSubnets {
  HostSubnets subnets;
  for (const EngineLink& engine : engine_links_) {
    const auto host = netdevs_.find(engine.ifindex);
    if (host == netdevs_.end()) continue;
    const auto& [link, addresses] = host->second;
    if (!link.up || link.master != kernel.master) continue;
    for (const IpPrefix& own : addresses) {
      if (has_subnet(own)) subnets.emplace_back(engine.ifindex, own);
    }
  }
  return subnets;
}

std::set<SharedSubnet> KernelIpoib::shared_subnets() const {
  std::set<SharedSubnet> shared;
  for (const auto& [ifindex, subnets] : host_subnets_) {
    const auto& [link, addresses] = netdevs_.at(ifindex);
    if (!link.up || link.master != 0) continue;
    for (const IpPrefix& theirs : addresses) {
      for (const auto& [host, ours] : subnets) {
        if (!has_subnet(theirs) || (!covers(theirs, ours) && !covers(ours, theirs))) continue;
        const IpPrefix& narrower = ours.length > theirs.length ? ours : theirs;
        shared.insert({narrower.network(), host, ifindex, ours.address, theirs.address});
      }
    }
  }
  return shared;
}

// It does not wait for advance(), or the first report of a route would leave it to the kernel.
Hop KernelIpoib::engine_hop(const IpPrefix& prefix, Hop hop) const {
  const auto netdev = netdevs_.find(hop.ifindex);
  if (netdev == netdevs_.end() || !netdev->second.link.ipoib) return hop;
  const IpPrefix target = hop.gateway ? IpPrefix::host(*hop.gateway) : prefix;
  uint8_t longest = 0;
  for (const auto& [host, own] : host_subnets_beside(netdev->second.link)) {
    if (own.length <= longest || !covers(own, target)) continue;
    longest = own.length;
    hop.ifindex = host;
  }
  return hop;
}

void KernelIpoib::adjust(const Link& link) {
  Changes& changes = changes_[link.ifindex];
  for (const auto& [index, value, stricter] : arp_settings) {
    const uint32_t current = links_.ipv4_setting(link.ifindex, index).value_or(value);
    if (current == value || std::ranges::count(stricter, current) != 0) continue;
    links_.set_ipv4_setting(link.ifindex, index, value);
    changes.settings.insert_or_assign(index, current);
  }

  const IpoibLink ipoib = link.ipoib.value_or(IpoibLink{});
  const bool collides = std::ranges::any_of(engine_links_, [&](const EngineLink& engine) {
    return engine.port == ipoib.port && engine.pkey.same_partition(ipoib.pkey);
  });
  const auto before =
      std::exchange(changes.link_local_of, collides ? std::optional(ipoib.port) : std::nullopt);
  if (before && before != changes.link_local_of) restore_link_local(link.ifindex, *before);
  // Whatever the mirror has: it hears of no address that is tentative, or that has failed DAD.
  if (collides && links_.remove_address(link.ifindex, usual_link_local(ipoib.port))) {
    links_.add_address_if_absent(link.ifindex, substitute_link_local(ipoib.port));
  }
}

void KernelIpoib::restore(int ifindex, const Changes& changes) {
  for (const ArpSetting& setting : arp_settings) {
    const auto before = changes.settings.find(setting.index);
    // A value that someone has set since is theirs.
    if (before != changes.settings.end() &&
        links_.ipv4_setting(ifindex, setting.index) == setting.value) {
      links_.set_ipv4_setting(ifindex, setting.index, before->second);
    }
  }
  if (changes.link_local_of) restore_link_local(ifindex, *changes.link_local_of);
}

void KernelIpoib::restore_link_local(int ifindex, Guid port) {
  if (links_.remove_address(ifindex, substitute_link_local(port))) {
    links_.add_address_if_absent(ifindex, usual_link_local(port));
  }
}

}  // namespace ipoib::kernel
