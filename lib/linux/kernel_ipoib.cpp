#include "linux/kernel_ipoib.hpp"

#include <algorithm>

namespace ipoib::kernel {
namespace {

bool has_subnet(const IpPrefix& own) {
  return own.length != 0 && own.length < own.address.bit_count() &&
         (own.address.is_v4() || !own.address.is_link_local());
}

bool covers(const IpPrefix& outer, const IpPrefix& inner) {
  return outer.length <= inner.length && outer.contains(inner.address);
}

}  // namespace

void KernelIpoib::set_engine_links(const std::vector<EngineLink>& links) {
  if (links == engine_links_) return;
  engine_links_ = links;
  is_stale_ = true;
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

KernelIpoib::News KernelIpoib::take_news() {
  if (!std::exchange(is_stale_, false)) return {};
  const auto before = std::exchange(host_subnets_, all_host_subnets());
  return {!before.empty() || !host_subnets_.empty(), before != host_subnets_};
}

std::vector<int> KernelIpoib::ifindexes() const {
  std::vector<int> found;
  for (const auto& [ifindex, netdev] : netdevs_) {
    if (netdev.link.ipoib) found.push_back(ifindex);
  }
  return found;
}

bool KernelIpoib::owns(const IpAddress& address) const {
  return std::ranges::any_of(netdevs_, [&](const auto& entry) {
    const Netdev& netdev = entry.second;
    return netdev.link.ipoib &&
           std::ranges::count(netdev.addresses, address, &IpPrefix::address) != 0;
  });
}

auto KernelIpoib::all_host_subnets() const -> std::map<int, HostSubnets> {
  std::map<int, HostSubnets> all;
  for (const auto& [ifindex, netdev] : netdevs_) {
    if (!netdev.link.ipoib || engine_links_.empty()) continue;
    all.emplace(ifindex, host_subnets_beside(netdev.link));
  }
  return all;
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
  for (const auto& [ifindex, subnets] : all_host_subnets()) {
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

// It does not wait for take_news(), or the first report of a route would leave it to the kernel.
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

}  // namespace ipoib::kernel
