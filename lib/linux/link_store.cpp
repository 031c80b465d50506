#include "linux/link_store.hpp"

namespace ipoib::kernel {

std::vector<IpPrefix> LinkStore::addresses_of(int ifindex) const {
  std::vector<IpPrefix> found;
  for (const Address* next = addresses.lower_bound({ifindex});
       next != nullptr && next->ifindex == ifindex; next = addresses.upper_bound(*next)) {
    if (found.empty() || found.back() != next->own) found.push_back(next->own);
  }
  return found;
}

bool LinkStore::has_address(int ifindex, const IpPrefix& own) const {
  const Address* first = addresses.lower_bound({ifindex, own});
  return first != nullptr && first->ifindex == ifindex && first->own == own;
}

bool LinkStore::has_address(int ifindex, const IpAddress& own) const {
  const Address* first = addresses.lower_bound({ifindex, {own, 0}});
  return first != nullptr && first->ifindex == ifindex && first->own.address == own;
}

bool LinkStore::has_ipv4_address(int ifindex) const {
  const Address* first = addresses.lower_bound({ifindex, {IpAddress::any(Family::ipv4), 0}});
  return first != nullptr && first->ifindex == ifindex && first->own.address.is_v4();
}

// For IPv6, setting it for all links sets it for each.
bool LinkStore::ignores_linkdown(Family family, int ifindex) const {
  return ignoring.find({family, ifindex}) != nullptr ||
         (family == Family::ipv4 && ignoring.find({family, LinkdownReport::all_links}) != nullptr);
}

// To IPv6 a dormant link is down as well.
bool LinkStore::is_ignored(Family family, int ifindex) const {
  if (!ignores_linkdown(family, ifindex)) return false;
  const LinkReport* report = links.find(ifindex);
  return report != nullptr && !(family == Family::ipv4 ? report->has_carrier : report->is_running);
}

}  // namespace ipoib::kernel
