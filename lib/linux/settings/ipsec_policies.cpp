#include "linux/settings/ipsec_policies.hpp"

#include <sys/socket.h>

#include <linux/xfrm.h>

#include <algorithm>
#include <utility>

namespace ipoib::kernel {
namespace {

IpPrefix selected_prefix(Family family, const xfrm_address_t& address, uint8_t length) {
  if (family == Family::ipv4) {
    return IpPrefix{IpAddress::v4(load<Be32>(&address)), std::min<uint8_t>(length, 32)}.network();
  }
  const IpAddress ipv6 = load<IpAddress>(&address);
  // It would read as IPv4.
  if (ipv6.is_v4()) return {IpAddress{}, std::min<uint8_t>(length, 80)};
  return IpPrefix{ipv6, std::min<uint8_t>(length, 128)}.network();
}

// An IPv4 bit weighs as much as four of IPv6, so that neither version is coarsened away first.
unsigned weighted_length(const IpPrefix& prefix) {
  return prefix.length * (prefix.address.is_v4() ? 4U : 1U);
}

IpPrefix shortened(IpPrefix prefix, unsigned limit) {
  if (weighted_length(prefix) > limit) prefix.length = prefix.address.is_v4() ? limit / 4 : limit;
  return prefix.network();
}

bool blocks_transit_by_default(Netlink& netlink) {
  xfrm_userpolicy_default defaults{};
  const Outcome outcome =
      netlink.attempt(Request(XFRM_MSG_GETDEFAULT, 0, defaults), [&](const Message& message) {
        defaults = message.header<xfrm_userpolicy_default>().value_or(defaults);
      });
  // Before Linux 5.16 there are no default policies.
  if (outcome.error != 0 && outcome.error != EINVAL) refuse("read IPsec's defaults", outcome);
  return defaults.fwd == XFRM_USERPOLICY_BLOCK || defaults.out == XFRM_USERPOLICY_BLOCK;
}

}  // namespace

std::optional<IpsecSelector> parse_ipsec_policy(const Message& message) {
  const auto policy = message.header<xfrm_userpolicy_info>();
  if (message.type != XFRM_MSG_NEWPOLICY || !policy) return std::nullopt;
  // A socket's policies have directions past these.
  if (policy->dir != XFRM_POLICY_OUT && policy->dir != XFRM_POLICY_FWD) return std::nullopt;
  const Attributes attributes = message.attributes<xfrm_userpolicy_info>();
  if (policy->action == XFRM_POLICY_ALLOW && !attributes.find(XFRMA_TMPL)) return std::nullopt;
  // Route-based VPNs select every address. But a packet gets to an XFRM interface, or gets a mark,
  // only on its way through Linux.
  if (attributes.get<uint32_t>(XFRMA_IF_ID).value_or(0) != 0 ||
      attributes.get<xfrm_mark>(XFRMA_MARK).value_or(xfrm_mark{}).v != 0) {
    return std::nullopt;
  }
  const xfrm_selector& selector = policy->sel;
  const Family family = selector.family == AF_INET ? Family::ipv4 : Family::ipv6;
  return IpsecSelector{selected_prefix(family, selector.saddr, selector.prefixlen_s),
                       selected_prefix(family, selector.daddr, selector.prefixlen_d)};
}

void coarsen(std::set<IpsecSelector>& selectors, size_t most) {
  constexpr unsigned step = 4;
  for (unsigned limit = 128; selectors.size() > most && limit != 0;) {
    limit -= step;
    for (const IpsecSelector& selector : std::exchange(selectors, {})) {
      selectors.insert({shortened(selector.source, limit), shortened(selector.destination, limit)});
    }
  }
}

Subscription::Settings ipsec_news() { return {NETLINK_XFRM, {XFRMNLGRP_POLICY, XFRMNLGRP_EXPIRE}}; }

IpsecPolicies read_ipsec_policies(size_t most) {
  // It bounds the memory that a dump takes.
  constexpr size_t most_while_reading = 4096;
  IpsecPolicies policies;
  if (!Netlink::is_supported(NETLINK_XFRM)) return policies;
  Netlink netlink(NETLINK_XFRM);
  const auto add = [&](const Message& message) {
    const std::optional<IpsecSelector> selector = parse_ipsec_policy(message);
    if (selector) policies.selectors.insert(*selector);
    policies.is_coarsened |= policies.selectors.size() > most;
    if (policies.selectors.size() > most_while_reading) {
      coarsen(policies.selectors, std::max(most, most_while_reading / 2));
    }
  };
  netlink.dump(Request(XFRM_MSG_GETPOLICY, 0, xfrm_userpolicy_id{}), "list the IPsec policies",
               add);
  coarsen(policies.selectors, most);
  policies.blocks_by_default = blocks_transit_by_default(netlink);
  return policies;
}

}  // namespace ipoib::kernel
