#include "linux/tap_survey.hpp"

#include <sys/socket.h>

#include <linux/fib_rules.h>
#include <linux/ip.h>
#include <linux/neighbour.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "linux/link_query.hpp"
#include "linux/stacked_devices.hpp"

namespace ipoib::kernel {
namespace {

constexpr int most_nesting = 8;  // Linux's MAX_NEST_DEV

bool has_prefix(const MacAddress& mac, std::initializer_list<uint8_t> prefix) {
  return std::equal(prefix.begin(), prefix.end(), mac.bytes.begin());
}

// RFC 5798 section 7.3.
bool is_vrrp_macvlan(const StackedNetdev& netdev) {
  return netdev.kind == "macvlan" &&
         (has_prefix(netdev.mac, {0, 0, 0x5e, 0, 1}) || has_prefix(netdev.mac, {0, 0, 0x5e, 0, 2}));
}

bool is_of_ip_group(const MacAddress& mac) {
  return has_prefix(mac, {0x01, 0, 0x5e}) || has_prefix(mac, {0x33, 0x33});
}

// The TAP at the bottom of its stack, or 0.
int tap_beneath(const StackedNetdev& upper, const std::map<int, StackedNetdev>& netdevs,
                const std::set<int>& taps) {
  int lower = upper.lower;
  for (int depth = 0; depth < most_nesting && netdevs.contains(lower); ++depth) {
    if (taps.contains(lower)) return lower;
    lower = netdevs.at(lower).lower;
  }
  return 0;
}

}  // namespace

std::optional<StackedNetdev> parse_stacked_netdev(const Message& message) {
  auto plain = parse_netdev(message);
  if (!plain) return std::nullopt;
  StackedNetdev netdev;
  static_cast<Netdev&>(netdev) = std::move(*plain);
  const Attributes attributes = message.attributes<ifinfomsg>();
  const Attributes info = attributes.nested(IFLA_LINKINFO);
  netdev.kind = info.string(IFLA_INFO_KIND);
  netdev.lower = parse_stacked_device(message).value_or(StackedDevice{}).lower;
  if (netdev.kind == "vlan") {
    netdev.vlan = info.nested(IFLA_INFO_DATA).get<uint16_t>(IFLA_VLAN_ID).value_or(0);
  }
  netdev.is_bridged = netdev.link.master != 0 && info.string(IFLA_INFO_SLAVE_KIND) != "vrf";
  netdev.promiscuity = attributes.get<uint32_t>(IFLA_PROMISCUITY).value_or(0);
  const Bytes ipv4 =
      attributes.nested(IFLA_AF_SPEC).nested(AF_INET).find(IFLA_INET_CONF).value_or(Bytes{});
  netdev.ipv4_forwarding =
      read_at<uint32_t>(ipv4, sizeof(uint32_t) * (IPV4_DEVCONF_FORWARDING - 1)).value_or(0);
  netdev.rp_filter =
      read_at<uint32_t>(ipv4, sizeof(uint32_t) * (IPV4_DEVCONF_RP_FILTER - 1)).value_or(0);
  netdev.send_drops = parse_send_drops(message);
  return netdev;
}

void TapSurvey::read_uppers(const std::set<int>& taps) {
  Netdevs netdevs;
  // One that is interrupted is followed by a notification, and so by another.
  const bool has_all = netlink_.dump(link_query(), "list the interfaces", [&](const Message& m) {
    if (const auto netdev = parse_stacked_netdev(m)) netdevs[netdev->ifindex()] = *netdev;
  });
  if (has_all) std::erase_if(readied_, [&](int ifindex) { return !netdevs.contains(ifindex); });
  std::map<int, TapState> states;
  for (auto& [ifindex, upper] : netdevs) {
    const int beneath = tap_beneath(upper, netdevs, taps);
    if (beneath == 0) continue;
    const StackedNetdev& tap = netdevs.at(beneath);
    if (readied_.insert(ifindex).second) ready(upper, tap);
    TapState& state = states[beneath];
    state.has_uppers = true;
    state.shares_vrf &= upper.link.master == tap.link.master;
    if (upper.vlan != 0) state.vlans.insert(upper.vlan);
    if (upper.lower == beneath && is_vrrp_macvlan(upper) && routes_alike(upper, tap)) {
      state.virtual_macs.insert(upper.mac);
    }
  }
  by_uppers_ = std::move(states);
}

void TapSurvey::ready(StackedNetdev& upper, const StackedNetdev& tap) {
  // A VLAN starts with the TAP's flags, but the engine does not do its ARP.
  if (upper.kind == "vlan" && !upper.uses_arp) links_.turn_on_arp(upper.ifindex());
  // It is a router's address, so it forwards as a new host interface does.
  if (is_vrrp_macvlan(upper) && upper.ipv4_forwarding == 0 && tap.ipv4_forwarding != 0) {
    links_.set_ipv4_setting(upper.ifindex(), IPV4_DEVCONF_FORWARDING, 1);
    upper.ipv4_forwarding = 1;
  }
}

bool TapSurvey::routes_alike(const StackedNetdev& macvlan, const StackedNetdev& tap) {
  constexpr uint32_t loose = 2;
  bool is_alike =
      macvlan.link.up && macvlan.link.master == tap.link.master && !tap.is_bridged &&
      macvlan.ipv4_forwarding == tap.ipv4_forwarding &&
      (macvlan.rp_filter == 0 || (macvlan.rp_filter == loose && tap.rp_filter == loose));
  if (!is_alike) return false;
  netlink_.dump(Request(RTM_GETRULE, 0, fib_rule_hdr{}), "list the routing rules",
                [&](const Message& rule) {
                  const std::string_view in = rule.attributes<fib_rule_hdr>().string(FRA_IIFNAME);
                  is_alike &= in != macvlan.name && in != tap.name;
                });
  netlink_.dump(Request(RTM_GETQDISC, 0, tcmsg{}), "list the qdiscs", [&](const Message& message) {
    const tcmsg qdisc = message.header<tcmsg>().value_or(tcmsg{});
    is_alike &= qdisc.tcm_ifindex != macvlan.ifindex() || qdisc.tcm_parent != TC_H_INGRESS;
  });
  return is_alike;
}

std::optional<StackedNetdev> TapSurvey::read_netdev(int ifindex) {
  std::optional<StackedNetdev> netdev;
  netlink_.attempt(Request(RTM_GETLINK, 0, ifinfomsg{.ifi_index = ifindex}),
                   [&](const Message& message) { netdev = parse_stacked_netdev(message); });
  return netdev;
}

TapState TapSurvey::read_state(const StackedNetdev& tap) {
  const auto known = by_uppers_.find(tap.ifindex());
  TapState state = known != by_uppers_.end() ? known->second : TapState{};
  state.mac = tap.mac;
  state.is_bridged = tap.is_bridged;
  read_address_lists(tap.ifindex(), state);
  // A TAP has no unicast filter, so Linux counts any such list as one more promiscuous user.
  state.is_promiscuous = tap.promiscuity > (state.unicast.empty() ? 0U : 1U) ||
                         state.unicast.size() > TapState::most_unicast;
  if (state.is_promiscuous) state.unicast.clear();
  return state;
}

// As `bridge fdb show` does. They cover macvlans in other network namespaces.
void TapSurvey::read_address_lists(int tap, TapState& state) {
  std::set<MacAddress> groups;
  const auto add = [&](const Message& message) {
    const ndmsg entry = message.header<ndmsg>().value_or(ndmsg{});
    const auto mac = message.attributes<ndmsg>().get<MacAddress>(NDA_LLADDR);
    if (!mac || entry.ndm_ifindex != tap || (entry.ndm_flags & NTF_SELF) == 0) return;
    (mac->is_multicast() ? groups : state.unicast).insert(*mac);
  };
  netlink_.dump(Request(RTM_GETNEIGH, 0, ifinfomsg{.ifi_family = AF_BRIDGE, .ifi_index = tap}),
                "list a host interface's MACs", add);
  state.has_uppers |= !state.unicast.empty();
  for (const MacAddress& group : groups) {
    if (state.groups.size() == TapState::most_groups) break;
    if (state.has_uppers || !is_of_ip_group(group)) state.groups.insert(group);
  }
}

}  // namespace ipoib::kernel
