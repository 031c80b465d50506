#include "control/shared/shared_interface.hpp"

#include "base/log.hpp"
#include "port/shared/shared_nic.hpp"

namespace ipoib {

SharedInterface::SharedInterface(Core& core, const config::EthernetInterface& settings,
                                 EthernetWire& wire, Placement placement, Vrf& vrf)
    : EthernetInterface(core, settings, wire, placement),
      nic_(*wire.port().shared_nic()),
      neighbours_(core, *this, nic_.ifindex()),
      diversion_(std::in_place, vrf, nic_.program()) {
  follow_mtu();
  log::info("{}: shares {} with the kernel, by {}", name(), wire.name(), nic_.driver());
}

int SharedInterface::ifindex() const { return nic_.ifindex(); }

bool SharedInterface::is_outdated() const { return nic_.was_replaced(); }

IpAddress SharedInterface::link_local() const {
  for (const IpPrefix& own : addresses()) {
    if (!own.address.is_v4() && own.address.is_link_local()) return own.address;
  }
  return EthernetInterface::link_local();
}

std::string SharedInterface::obstacle() const {
  const SharedNic::State& nic = nic_.state();
  if (!nic.exists) return fmt::format("{} is gone: reload once it is back", device());
  if (!nic.up) return fmt::format("{0} is set down: run `ip link set {0} up`", device());
  if (diversion_ && !diversion_->failure().empty()) return diversion_->failure();
  if (nic.mtu > SharedNic::largest_mtu) {
    return fmt::format(
        "{} has an MTU of {}, but AF_XDP carries {} at most, and longer packets for InfiniBand "
        "count as receive_error: lower the MTU",
        device(), nic.mtu, SharedNic::largest_mtu);
  }
  if (wire().has_carrier() && !sees_carrier()) return "the kernel's routes are still being read";
  return EthernetInterface::obstacle();
}

// So that "up" means that traffic crosses.
bool SharedInterface::sees_carrier() const {
  return wire().has_carrier() && diversion_ && diversion_->is_active();
}

void SharedInterface::follow_mtu() {
  if (std::exchange(nic_mtu_, nic_.state().mtu) == nic_.state().mtu) return;
  set_mtu(std::min<uint32_t>(nic_mtu_, SharedNic::largest_mtu));
  if (nic_mtu_ > SharedNic::largest_mtu) log::error("{}: {}", name(), obstacle());
}

void SharedInterface::advance_link() {
  follow_mtu();
  if (diversion_) diversion_->advance(has_every_route_);
  neighbours_.advance();
  EthernetInterface::advance_link();
}

}  // namespace ipoib
