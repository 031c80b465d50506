#include "xdp/xdp_device.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"
#include "base/log.hpp"
#include "ethernet/kernel_interface.hpp"
#include "ethernet/tag_stripping.hpp"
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

KernelLink find_shareable(kernel::Netlink& netlink, const std::string& name, bool is_ours) {
  const auto nic = KernelLink::find(netlink, name);
  if (!nic) {
    throw Error("there is no kernel interface {} to share: choose one that `ip link` lists", name);
  }
  nic->require_lone_ethernet();
  if (!nic->kind.empty() && nic->kind != "veth") {
    throw Error("{} is a {} device, without receive queues of its own: share a NIC", name,
                nic->kind);
  }
  if (const uint32_t mtu = KernelInterface::original_mtu(netlink, *nic);
      mtu > SharedNic::largest_mtu) {
    throw Error(
        "{0} has an MTU of {1}, but AF_XDP carries {2} at most: lower it with `ip link set {0} "
        "mtu`, or give the engine a NIC of its own",
        name, mtu, SharedNic::largest_mtu);
  }
  if (is_ours) return *nic;
  XdpProgram::require_vacant(nic->index, nic->name);
  const InterfaceLock trial(*nic);
  return *nic;
}

}  // namespace

XdpDevice::XdpDevice(const EthernetSettings& settings)
    : configured_name_(settings.device),
      nic_(find_shareable(netlink_, configured_name_, false)),
      ifindex_(nic_.index),
      lock_(nic_) {
  KernelInterface::restore_abandoned(netlink_, nic_);
  mtu_ = KernelLink::find(netlink_, ifindex_).value_or(nic_).mtu;
  const kernel::Ethtool::Queues queues = nic_.ethtool(netlink_).queues();
  senders_ = std::min({settings.workers, queues.receive, queues.send});
  open_sockets(queues.receive);
  program_.set_mac(nic_.mac);
  // Last, since a driver may restart its queues for these two.
  try {
    if (!stop_tag_stripping(netlink_, nic_)) {
      throw Error(
          "{} will not stop stripping VLAN tags, so XDP could not tell its VLANs apart: give the "
          "engine a NIC of its own, without share",
          nic_.name);
    }
    program_.attach(ifindex_, nic_.name);
  } catch (const Error&) {
    release();
    throw;
  }
}

XdpDevice::~XdpDevice() { release(); }

// In another namespace the program would stay attached, and divert frames to dead sockets.
void XdpDevice::release() noexcept try {
  if (!lock_) return;
  program_.detach();
  const auto nic = KernelLink::find(netlink_, ifindex_);
  if (nic && restores_tags_) restore_tag_stripping(netlink_, *nic);
  lock_.reset();
} catch (const std::exception& error) {
  log::warning("cannot restore {}: {}", nic_.name, error.what());
}

// Returns why the port is down.
std::string XdpDevice::look_for_replacement() {
  try {
    if (!KernelLink::find(netlink_, configured_name_))
      throw Error("{} is gone: bring it back, or change device", configured_name_);
    find_shareable(netlink_, configured_name_, false);
  } catch (const Error& error) {
    was_replaced_ = false;
    return error.what();
  }
  was_replaced_ = true;
  return configured_name_ + " is back, and is being shared again";
}

void XdpDevice::open_sockets(uint32_t count) {
  const uint32_t depth =
      std::clamp(std::bit_floor(xdp_receive_frames / count), least_xdp_depth, most_xdp_depth);
  for (auto queue = uint32_t(sockets_.size()); queue < count; ++queue) {
    std::list<XdpSocket> opened;
    XdpSocket& socket = opened.emplace_back(
        nic_.name, queue, XdpSocket::Depths{depth, queue < senders_ ? xdp_send_depth : 0});
    program_.add_socket(queue, socket.fd());
    const std::scoped_lock lock(sockets_mutex_);
    sockets_.splice(sockets_.end(), opened);
    if (!queues_.empty()) queues_[queue % senders_]->add(socket);
  }
}

uint16_t XdpDevice::buffer_bytes_needed() const { return divert_longest_frame; }

std::vector<std::unique_ptr<Queue>> XdpDevice::start(std::span<const QueueContext> owners,
                                                     const Framer& framer) {
  std::vector<std::unique_ptr<Queue>> queues;
  queues_.clear();
  for (const QueueContext& owner : owners) {
    auto queue = std::make_unique<XdpQueue>(owner, framer, nic_.kind == "veth");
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
    open_sockets(nic_.ethtool(netlink_).queues().receive);
  } catch (const Error& error) {
    failed_to_follow_ = true;
    log::error("{}; then restart", error.what());
  }
}

EthernetLink XdpDevice::link() {
  const auto found = KernelLink::find(netlink_, configured_name_);
  if (!found || found->index != ifindex_ || sockets_.front().was_unbound()) release();
  if (!found || !lock_) return {.problem = look_for_replacement()};
  nic_ = *found;
  mtu_ = nic_.mtu;
  program_.set_mac(nic_.mac);
  follow_queues();
  if (!nic_.carrier) {
    link_ = {.problem = nic_.why_down()};
  } else if (!link_.up) {
    link_ = {true, nic_.ethtool(netlink_).speed().megabits};
  }
  return link_;
}

std::string XdpDevice::driver() const {
  return program_.runs_in_driver() ? "af_xdp" : "af_xdp (generic)";
}

DeviceLosses XdpDevice::losses() {
  const XdpProgram::Losses refused = program_.losses();
  DeviceLosses lost{.receive_errors = refused.too_long + refused.no_socket};
  const std::scoped_lock lock(sockets_mutex_);
  for (const XdpSocket& socket : sockets_) lost.missed += socket.missed();
  return lost;
}

void require_xdp(std::string_view /*interface*/) {}

void check_xdp_device(const std::string& device, bool is_ours) {
  kernel::Netlink netlink;
  find_shareable(netlink, device, is_ours);
  const XdpProgram trial;
}

std::unique_ptr<EthernetDevice> make_xdp_device(const EthernetSettings& settings) {
  return std::make_unique<XdpDevice>(settings);
}

}  // namespace ipoib
