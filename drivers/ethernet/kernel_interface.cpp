#include "ethernet/kernel_interface.hpp"

#include <arpa/inet.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/un.h>

#include <linux/ethtool.h>
#include <linux/filter.h>
#include <linux/if.h>
#include <linux/if_packet.h>
#include <linux/pkt_cls.h>
#include <linux/rtnetlink.h>

#include <cstring>
#include <map>

#include "base/error.hpp"
#include "base/log.hpp"

namespace ipoib {
namespace {

using kernel::Message;
using kernel::Request;

constexpr uint32_t handle_mark = 0xdb;  // the top byte of our filters' handles
constexpr uint32_t filter_priority = 1;
constexpr std::array<uint32_t, 2> directions{TC_H_MIN_INGRESS, TC_H_MIN_EGRESS};

Request qdisc_request(uint16_t type, uint16_t flags, int index) {
  Request request(type, flags,
                  tcmsg{.tcm_ifindex = index,
                        .tcm_handle = TC_H_MAKE(TC_H_CLSACT, 0),
                        .tcm_parent = TC_H_CLSACT});
  request.put_string(TCA_KIND, "clsact");
  return request;
}

Request filter_request(uint16_t type, uint16_t flags, int index, uint32_t direction,
                       uint32_t handle) {
  Request request(type, flags,
                  tcmsg{.tcm_ifindex = index,
                        .tcm_handle = handle,
                        .tcm_parent = TC_H_MAKE(TC_H_CLSACT, direction),
                        .tcm_info = TC_H_MAKE(filter_priority << 16, htons(ETH_P_ALL))});
  request.put_string(TCA_KIND, "bpf");
  return request;
}

// Classic BPF needs no bpf() call, which a user namespace may not make, and no action module.
Request drop_everything(int index, uint32_t direction, uint32_t handle) {
  Request request = filter_request(RTM_NEWTFILTER, NLM_F_CREATE, index, direction, handle);
  request.nest(TCA_OPTIONS, [&] {
    request.put<uint16_t>(TCA_BPF_OPS_LEN, 1)
        .put(TCA_BPF_OPS, sock_filter{.code = BPF_RET | BPF_K, .k = TC_ACT_SHOT})
        .put<uint32_t>(TCA_BPF_FLAGS, TCA_BPF_FLAG_ACT_DIRECT);
  });
  return request;
}

Request set_flags(int index, unsigned flags, unsigned mask) {
  return {RTM_SETLINK, 0, ifinfomsg{.ifi_index = index, .ifi_flags = flags, .ifi_change = mask}};
}

Request set_mtu(int index, uint32_t mtu) { return set_flags(index, 0, 0).put(IFLA_MTU, mtu); }

// A VLAN or macvlan on top of `lower`. A veth names its peer in the same attribute.
bool is_stacked_on(const kernel::Attributes& link, int lower) {
  return link.get<int>(IFLA_LINK) == lower && !link.find(IFLA_LINK_NETNSID) &&
         link.nested(IFLA_LINKINFO).string(IFLA_INFO_KIND) != "veth";
}

}  // namespace

uint32_t KernelInterface::Original::to_handle() const {
  return handle_mark << 24 | uint32_t{had_qdisc} << 22 | uint32_t{lro} << 21 | uint32_t{gro} << 20 |
         uint32_t{promiscuous} << 19 | uint32_t{up} << 18 | (mtu & 0x3ffff);
}

auto KernelInterface::Original::from_handle(uint32_t handle) -> std::optional<Original> {
  if (handle >> 24 != handle_mark) return std::nullopt;
  const auto bit = [&](int position) { return (handle >> position & 1) != 0; };
  return Original{handle & 0x3ffff, bit(18), bit(19), bit(20), bit(21), bit(22)};
}

KernelInterface::KernelInterface(const std::string& name, uint16_t mtu)
    : name_(name), index_(int(if_nametoindex(name.c_str()))) {
  inspect();
  refuse_if_addressed();
  lock();
  const auto leftover = find_leftover();
  if (leftover) original_ = *leftover;
  try {
    silence(leftover.has_value());
    set_merging(false, false);
    bring_up(mtu);
  } catch (...) {
    restore();
    throw;
  }
}

void KernelInterface::inspect() {
  bool is_ethernet = false;
  bool has_master = false;
  netlink_.require({RTM_GETLINK, 0, ifinfomsg{.ifi_index = index_}}, "find " + name_,
                   [&](const Message& message) {
                     const auto link = message.header<ifinfomsg>().value_or(ifinfomsg{});
                     const auto attributes = message.attributes<ifinfomsg>();
                     is_ethernet = link.ifi_type == ARPHRD_ETHER;
                     has_master = attributes.find(IFLA_MASTER).has_value();
                     name_ = attributes.string(IFLA_IFNAME);
                     mac_ = attributes.get<MacAddress>(IFLA_ADDRESS).value_or(MacAddress{});
                     original_.mtu = attributes.get<uint32_t>(IFLA_MTU).value_or(0);
                     original_.up = (link.ifi_flags & IFF_UP) != 0;
                     original_.promiscuous = (link.ifi_flags & IFF_PROMISC) != 0;
                   });
  if (!is_ethernet) throw Error("{} is not an Ethernet interface: choose another device", name_);
  if (has_master) {
    throw Error(
        "{0} belongs to a kernel bridge, bond or VRF: choose another device, or free it with `ip "
        "link set {0} nomaster`",
        name_);
  }
  original_.gro = ethtool().has_gro();
  original_.lro = ethtool().has_flag(ETH_FLAG_LRO);
}

void KernelInterface::refuse_if_addressed() {
  std::map<int, std::string> affected{{index_, name_}};
  netlink_.dump({RTM_GETLINK, 0, ifinfomsg{}}, "list interfaces", [&](const Message& message) {
    const auto link = message.header<ifinfomsg>();
    const auto attributes = message.attributes<ifinfomsg>();
    if (link && is_stacked_on(attributes, index_)) {
      affected.emplace(link->ifi_index, attributes.string(IFLA_IFNAME));
    }
  });
  std::string holder;
  netlink_.dump({RTM_GETADDR, 0, ifaddrmsg{}}, "list addresses", [&](const Message& message) {
    const auto address = message.header<ifaddrmsg>();
    if (!address || address->ifa_scope >= RT_SCOPE_LINK) return;
    if (const auto found = affected.find(int(address->ifa_index)); found != affected.end()) {
      holder = found->second;
    }
  });
  if (holder.empty()) return;
  throw Error(
      "the kernel has an address on {0}, and taking {1} would cut it off: set share = true, "
      "choose another device, or move the address into the configuration file and run `ip address "
      "flush dev {0}`",
      holder, name_);
}

// An abstract socket's name is unique in a network namespace, and dies with its process.
void KernelInterface::lock() {
  lock_ = FileDescriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format("dpdk-ipoib/interface/{}", index_).copy(&address.sun_path[1], 64);
  if (bind(lock_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0) return;
  if (errno != EADDRINUSE) throw Error("cannot reserve {}: {}", name_, error_text());
  throw Error("{} is already in use by dpdk-ipoib: stop that, or choose another device", name_);
}

auto KernelInterface::find_leftover() -> std::optional<Original> {
  std::optional<Original> found;
  netlink_.dump(filter_request(RTM_GETTFILTER, 0, index_, directions.front(), 0),
                "list the filters of " + name_, [&](const Message& message) {
                  const auto filter = message.header<tcmsg>();
                  if (filter && !found) found = Original::from_handle(filter->tcm_handle);
                });
  return found;
}

void KernelInterface::silence(bool resuming) {
  auto outcome = netlink_.attempt(qdisc_request(RTM_NEWQDISC, NLM_F_CREATE | NLM_F_EXCL, index_));
  if (outcome.error == EEXIST) {
    if (!resuming) original_.had_qdisc = true;
    // This fails if the qdisc is of the older kind, which has no egress hook.
    outcome = netlink_.attempt(qdisc_request(RTM_NEWQDISC, NLM_F_CREATE, index_));
  }
  for (const uint32_t direction : directions) {
    if (outcome.error != 0) break;
    outcome = netlink_.attempt(drop_everything(index_, direction, original_.to_handle()));
  }
  if (outcome.error == 0) return;
  throw Error("cannot keep the kernel off {} ({}): {}", name_, outcome.text,
              outcome.error == EPERM ? "run as root, or with CAP_NET_ADMIN and CAP_NET_RAW"
              : original_.had_qdisc  ? fmt::format("run `tc qdisc del dev {} ingress`", name_)
                                     : "load the modules sch_ingress and cls_bpf");
}

void KernelInterface::bring_up(uint16_t mtu) {
  if (const auto outcome = netlink_.attempt(set_mtu(index_, mtu)); outcome.error != 0) {
    throw Error("{} refuses an MTU of {} ({}): change mtu", name_, mtu, outcome.text);
  }
  netlink_.require(set_flags(index_, IFF_UP, IFF_UP), "bring up " + name_);
}

// A packet socket's memberships end with it. With no protocol, it receives nothing.
void KernelInterface::set_multicast(std::span<const MacAddress> groups) {
  if (!membership_socket_) {
    membership_socket_ = FileDescriptor(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0));
  }
  const auto change = [this](int option, const MacAddress& group) {
    packet_mreq request{
        .mr_ifindex = index_, .mr_type = PACKET_MR_MULTICAST, .mr_alen = sizeof group};
    std::memcpy(request.mr_address, &group, sizeof group);
    setsockopt(membership_socket_.get(), SOL_PACKET, option, &request, sizeof request);
  };
  std::set<MacAddress> old = std::exchange(groups_, {groups.begin(), groups.end()});
  for (const MacAddress& group : groups_) {
    if (old.erase(group) == 0) change(PACKET_ADD_MEMBERSHIP, group);
  }
  for (const MacAddress& group : old) change(PACKET_DROP_MEMBERSHIP, group);
}

// A router must forward frames as they were sent, and GRO and LRO cannot always be undone.
void KernelInterface::set_merging(bool gro, bool lro) const {
  ethtool().set_gro(gro);
  ethtool().set_flag(ETH_FLAG_LRO, lro);
}

// The filters go last, since they are the record of what is still to be put back.
void KernelInterface::restore() noexcept try {
  const unsigned flags = (original_.up ? IFF_UP : 0) | (original_.promiscuous ? IFF_PROMISC : 0);
  netlink_.attempt(set_flags(index_, flags, IFF_UP | IFF_PROMISC));
  netlink_.attempt(set_mtu(index_, original_.mtu));
  set_merging(original_.gro, original_.lro);
  for (const uint32_t direction : directions) {
    netlink_.attempt(filter_request(RTM_DELTFILTER, 0, index_, direction, original_.to_handle()));
  }
  if (!original_.had_qdisc) netlink_.attempt(qdisc_request(RTM_DELQDISC, 0, index_));
} catch (const std::exception& error) {
  log::warning("cannot restore {}: {}", name_, error.what());
}

bool KernelInterface::has_carrier() {
  unsigned flags = 0;
  netlink_.attempt({RTM_GETLINK, 0, ifinfomsg{.ifi_index = index_}}, [&](const Message& message) {
    flags = message.header<ifinfomsg>().value_or(ifinfomsg{}).ifi_flags;
  });
  return (flags & IFF_LOWER_UP) != 0;
}

}  // namespace ipoib
