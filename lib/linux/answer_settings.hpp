#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "linux/netlink.hpp"
#include "protocol/wire/ip_address.hpp"

// What decides which ARP requests and neighbour solicitations Linux would answer. Most of it
// changes without a notification. These functions may wait for RTNL, and throw Error.
namespace ipoib::kernel {

// Of one interface.
struct ArpSysctls {
  uint32_t arp_ignore = 0;
  bool arp_filter = false;
  bool proxy_arp = false;
  bool proxy_arp_pvlan = false;
  int32_t medium_id = 0;
  bool proxy_ndp = false;
  bool forwards_ipv6 = false;
  int master = 0;
};

struct AnswerSettings {
  // Of each set below. Others are ignored.
  static constexpr size_t most_addresses = 4096;

  ArpSysctls sysctls;  // with what `all` adds
  std::set<IpAddress> arp_proxies;
  // Anycast addresses, and proxy entries that are in force, with their router flag.
  std::map<IpAddress, bool> nd_proxies;
  std::set<IpAddress> of_host_scope;  // only where arp_ignore asks for that
};

std::optional<ArpSysctls> parse_arp_sysctls(const Message& link);

// By ifindex. Empty if they changed while they were read.
std::map<int, AnswerSettings> read_answer_settings(Netlink& netlink,
                                                   const std::vector<int>& ifindexes);

// Whether Linux would take a packet from `asker` for its own `target` on that interface: rp_filter.
bool accepts_source(Netlink& netlink, int ifindex, const IpAddress& asker, const IpAddress& target);

// Whether Linux would send a reply from `target` to `asker` by that interface: arp_filter.
bool routes_reply_by(Netlink& netlink, int ifindex, const ArpSysctls& sysctls,
                     const IpAddress& asker, const IpAddress& target);

// The interface by which Linux reaches `target`, if it would answer for that as a proxy.
std::optional<int> proxied_exit(Netlink& netlink, int ifindex, const ArpSysctls& sysctls,
                                bool has_proxy_entry, const IpAddress& asker,
                                const IpAddress& target);

}  // namespace ipoib::kernel
