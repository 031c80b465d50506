#include "control/xdp/shared_interface.hpp"

#include "base/log.hpp"
#include "device/shared_nic.hpp"

namespace ipoib {

SharedInterface::SharedInterface(Context& context, const config::EthernetInterface& settings,
                                 NicPort& nic, Placement placement, Vrf& vrf)
    : EthernetInterface(context, settings, nic, placement),
      shared_(*nic.port().shared_nic()),
      neighbours_(context.loop(), context.now(), *this, shared_.ifindex()),
      xdp_routes_(std::in_place, vrf, shared_.program()) {
  follow_mtu();
  log::info("{}: shares {} with the kernel, by {}", name(), nic.name(), nic.port().driver());
}

int SharedInterface::ifindex() const { return shared_.ifindex(); }

bool SharedInterface::is_outdated() const { return shared_.was_replaced(); }

IpAddress SharedInterface::link_local() const {
  for (const IpPrefix& own : addresses()) {
    if (!own.address.is_v4() && own.address.is_link_local()) return own.address;
  }
  return EthernetInterface::link_local();
}

std::string SharedInterface::obstacle() const {
  if (!nic().link().problem.empty()) return nic().obstacle();
  if (xdp_routes_ && !xdp_routes_->failure().empty()) return xdp_routes_->failure();
  if (nic_mtu_ > SharedNic::largest_mtu) {
    return fmt::format(
        "{} has an MTU of {}, but AF_XDP carries {} at most, and longer packets for InfiniBand "
        "count as receive_error: lower the MTU",
        device(), nic_mtu_, SharedNic::largest_mtu);
  }
  if (nic().has_carrier() && !sees_carrier()) return "the kernel's routes are still being read";
  return EthernetInterface::obstacle();
}

// So that "up" means that traffic crosses.
bool SharedInterface::sees_carrier() const {
  return nic().has_carrier() && xdp_routes_ && xdp_routes_->is_active();
}

void SharedInterface::follow_mtu() {
  const uint32_t latest = shared_.mtu();
  if (std::exchange(nic_mtu_, latest) == latest) return;
  set_mtu(std::min<uint32_t>(nic_mtu_, SharedNic::largest_mtu));
  if (nic_mtu_ > SharedNic::largest_mtu) log::error("{}: {}", name(), obstacle());
}

void SharedInterface::advance_link() {
  follow_mtu();
  if (xdp_routes_) xdp_routes_->advance(has_every_route_ && diverts_, is_diverting());
  neighbours_.advance();
  EthernetInterface::advance_link();
}

}  // namespace ipoib
