#include "linux/send_drops.hpp"

#include <sys/socket.h>

#include <linux/if.h>
#include <linux/rtnetlink.h>

#include <cstddef>

namespace ipoib::kernel {

std::optional<SendDrops> parse_send_drops(const Message& message) {
  const Attributes attributes = message.attributes<ifinfomsg>();
  // Only the one field, since the struct's size depends on the kernel.
  const auto packets = read_at<uint64_t>(attributes.find(IFLA_STATS64).value_or(Bytes{}),
                                         offsetof(rtnl_link_stats64, tx_dropped));
  if (!packets) return std::nullopt;
  const unsigned flags = message.header<ifinfomsg>().value_or(ifinfomsg{}).ifi_flags;
  return SendDrops{.packets = *packets,
                   .carrier_changes = attributes.get<uint32_t>(IFLA_CARRIER_CHANGES).value_or(0),
                   .has_carrier = (flags & IFF_LOWER_UP) != 0};
}

}  // namespace ipoib::kernel
