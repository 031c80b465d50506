#include "ethernet/tag_stripping.hpp"

#include <fmt/core.h>

#include <linux/ethtool.h>
#include <linux/rtnetlink.h>

namespace ipoib {
namespace {

kernel::Request stripping_record(uint16_t type, const KernelLink& link) {
  kernel::Request request(type, 0, ifinfomsg{.ifi_index = link.index});
  return request.nest(IFLA_PROP_LIST, [&] {
    request.put_string(IFLA_ALT_IFNAME, fmt::format("rxvlan-off-by-dpdk-ipoib-{}", link.index));
  });
}

}  // namespace

bool stop_tag_stripping(kernel::Netlink& netlink, const KernelLink& link) {
  const kernel::Ethtool ethtool = link.ethtool(netlink);
  if (!ethtool.has_flag(ETH_FLAG_RXVLAN)) return true;
  netlink.attempt(stripping_record(RTM_NEWLINKPROP, link));
  ethtool.set_flag(ETH_FLAG_RXVLAN, false);
  return !ethtool.has_flag(ETH_FLAG_RXVLAN);
}

void restore_tag_stripping(kernel::Netlink& netlink, const KernelLink& link) {
  if (link.has_alternative_names &&
      netlink.attempt(stripping_record(RTM_DELLINKPROP, link)).error == 0) {
    link.ethtool(netlink).set_flag(ETH_FLAG_RXVLAN, true);
  }
}

}  // namespace ipoib
