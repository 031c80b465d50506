#include "xdp/xdp_device.hpp"

#include <net/if.h>
#include <net/if_arp.h>

#include <linux/ethtool.h>
#include <linux/if.h>
#include <linux/rtnetlink.h>

#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "base/log.hpp"
#include "protocol/wire/ip.hpp"
#include "xdp/xdp.hpp"
#include "xdp/xdp_queue.hpp"

namespace ipoib {
namespace {

static_assert(XdpDevice::largest_mtu + sizeof(EthernetHeader) == divert_longest_frame);

// A frame takes 4 KB of locked memory, so the more queues a NIC has, the fewer each gets.
constexpr uint32_t xdp_receive_frames = 16384;
constexpr uint32_t least_xdp_depth = 512;
constexpr uint32_t most_xdp_depth = 4096;
constexpr uint32_t xdp_send_depth = 512;

}  // namespace

XdpDevice::VisibleTags::VisibleTags(XdpDevice& nic)
    : nic_(nic), were_stripped_(nic.ethtool().has_flag(ETH_FLAG_RXVLAN)) {
  nic.ethtool().set_flag(ETH_FLAG_RXVLAN, false);
  if (!nic.ethtool().has_flag(ETH_FLAG_RXVLAN)) return;
  throw Error(
      "{} will not stop stripping VLAN tags, so XDP could not tell its VLANs apart: give the "
      "engine a NIC of its own, without share",
      nic.name_);
}

XdpDevice::VisibleTags::~VisibleTags() {
  if (were_stripped_ && nic_.state_.exists) nic_.ethtool().set_flag(ETH_FLAG_RXVLAN, true);
}

XdpDevice::XdpDevice(const EthernetSettings& settings)
    : configured_name_(settings.device), name_(settings.device), ifindex_(find_suitable()) {
  const Ethtool::Queues queues = ethtool().queues();
  senders_ = std::min({settings.workers, queues.receive, queues.send});
  open_sockets(queues.receive);
  program_.set_mac(state_.mac);
  // Last, since a driver may restart its queues for these two.
  visible_tags_.emplace(*this);
  program_.attach(ifindex_, name_);
}

XdpDevice::~XdpDevice() = default;

int XdpDevice::find_suitable() {
  const int ifindex = int(if_nametoindex(name_.c_str()));
  if (ifindex == 0) {
    throw Error("there is no kernel interface {} to share: choose one that `ip link` lists", name_);
  }
  bool is_ethernet = false;
  bool has_master = false;
  std::string kind;
  read_state(ifindex, [&](const kernel::Message& message) {
    const auto attributes = message.attributes<ifinfomsg>();
    is_ethernet = message.header<ifinfomsg>().value_or(ifinfomsg{}).ifi_type == ARPHRD_ETHER;
    has_master = attributes.find(IFLA_MASTER).has_value();
    kind = attributes.nested(IFLA_LINKINFO).string(IFLA_INFO_KIND);
  });
  if (!is_ethernet) throw Error("{} is not an Ethernet interface: choose another device", name_);
  if (has_master) {
    throw Error("{} belongs to a kernel bridge, bond or VRF: share a NIC that stands alone", name_);
  }
  is_veth_ = kind == "veth";
  if (!kind.empty() && !is_veth_) {
    throw Error("{} is a {} device, without receive queues of its own: share a NIC", name_, kind);
  }
  if (state_.mtu > largest_mtu) {
    throw Error(
        "{0} has an MTU of {1}, but AF_XDP carries {2} at most: lower it with `ip link set {0} "
        "mtu`, or give the engine a NIC of its own",
        name_, state_.mtu, largest_mtu);
  }
  XdpProgram::require_vacant(ifindex, name_);
  return ifindex;
}

void XdpDevice::read_state(int ifindex, const kernel::Netlink::Reader& also) {
  kernel::Request request(RTM_GETLINK, 0, ifinfomsg{.ifi_index = ifindex});
  request.put<uint32_t>(IFLA_EXT_MASK, RTEXT_FILTER_SKIP_STATS);
  const auto outcome = netlink_.attempt(request, [&](const kernel::Message& message) {
    const unsigned flags = message.header<ifinfomsg>().value_or(ifinfomsg{}).ifi_flags;
    const auto attributes = message.attributes<ifinfomsg>();
    name_ = attributes.string(IFLA_IFNAME);
    state_ = {.exists = true,
              .up = (flags & IFF_UP) != 0,
              .carrier = (flags & IFF_LOWER_UP) != 0,
              .mtu = attributes.get<uint32_t>(IFLA_MTU).value_or(0),
              .mac = attributes.get<MacAddress>(IFLA_ADDRESS).value_or(MacAddress{})};
    if (also) also(message);
  });
  if (outcome.error == ENODEV) state_.exists = state_.up = state_.carrier = false;
}

bool XdpDevice::was_replaced() const {
  return !state_.exists && if_nametoindex(configured_name_.c_str()) != 0;
}

void XdpDevice::open_sockets(uint32_t count) {
  const uint32_t depth =
      std::clamp(std::bit_floor(xdp_receive_frames / count), least_xdp_depth, most_xdp_depth);
  for (auto queue = uint32_t(sockets_.size()); queue < count; ++queue) {
    std::list<XdpSocket> opened;
    XdpSocket& socket = opened.emplace_back(
        name_, queue, XdpSocket::Depths{depth, queue < senders_ ? xdp_send_depth : 0});
    program_.add_socket(queue, socket.fd());
    sockets_.splice(sockets_.end(), opened);
    if (!queues_.empty()) queues_[queue % senders_]->add(socket);
  }
}

uint16_t XdpDevice::buffer_bytes_needed() const { return divert_longest_frame; }

std::vector<std::unique_ptr<Queue>> XdpDevice::start(std::span<const QueueContext> owners,
                                                     const Framer& framer) {
  std::vector<std::unique_ptr<Queue>> queues;
  for (const QueueContext& owner : owners) {
    auto queue = std::make_unique<XdpQueue>(owner, framer, is_veth_);
    queues_.push_back(queue.get());
    queues.push_back(std::move(queue));
  }
  for (size_t index = 0; XdpSocket & socket : sockets_) queues_[index++ % senders_]->add(socket);
  return queues;
}

// Nothing announces `ethtool -L`, but the program counts what arrives on a queue without a socket.
void XdpDevice::follow_queues() {
  const uint64_t without_socket = program_.losses().no_socket;
  if (std::exchange(seen_without_socket_, without_socket) == without_socket) return;
  if (failed_to_follow_) return;
  try {
    open_sockets(ethtool().queues().receive);
  } catch (const Error& error) {
    failed_to_follow_ = true;
    log::error("{}; then restart", error.what());
  }
}

EthernetLink XdpDevice::link() {
  // One that left for another namespace has lost its sockets, even if it comes back.
  if (state_.exists) read_state(ifindex_);
  program_.set_mac(state_.mac);
  if (state_.exists) follow_queues();
  if (state_.carrier != link_.up)
    link_ = {state_.carrier, state_.carrier ? ethtool().megabits() : 0};
  return link_;
}

std::string XdpDevice::driver() const {
  return program_.runs_in_driver() ? "af_xdp" : "af_xdp (generic)";
}

DeviceLosses XdpDevice::losses() {
  const XdpProgram::Losses refused = program_.losses();
  DeviceLosses lost{.receive_errors = refused.too_long + refused.no_socket};
  for (const XdpSocket& socket : sockets_) lost.missed += socket.missed();
  return lost;
}

void require_xdp(std::string_view /*interface*/) {}

std::unique_ptr<EthernetDevice> make_xdp_device(const EthernetSettings& settings) {
  return std::make_unique<XdpDevice>(settings);
}

}  // namespace ipoib
