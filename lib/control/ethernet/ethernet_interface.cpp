#include "control/ethernet/ethernet_interface.hpp"

namespace ipoib {

EthernetInterface::EthernetInterface(Context& context, const config::EthernetInterface& settings,
                                     NicPort& nic, Placement placement)
    : Interface(context, settings, LinkType::ethernet, placement),
      nic_(nic),
      mac_(nic.mac()),
      announced_mac_(mac_),
      vlan_(settings.vlan),
      mtu_(settings.mtu) {
  nic_.port().add_interface(id(), vlan_);
  if (!settings.share) resolver().set_own_addresses({mac_}, context.now());
  refresh();
}

EthernetInterface::~EthernetInterface() {
  nic_.port().remove_interface(id());
  close();
  for (const auto& [group, users] : groups()) nic_.listen(MacAddress::of_group(group), false);
}

void EthernetInterface::set_mtu(uint16_t mtu) {
  if (std::exchange(mtu_, mtu) != mtu) refresh();
}

std::string EthernetInterface::obstacle() const {
  return carrier_ ? std::string() : nic_.obstacle();
}

void EthernetInterface::send_frame(const neighbour::Frame& frame) {
  const auto* group = std::get_if<IpAddress>(&frame.destination);
  const MacAddress to = group != nullptr
                            ? MacAddress::of_group(*group)
                            : std::get<MacAddress>(std::get<LinkAddress>(frame.destination));
  context().injector().send(outlet_for(0).owner, id(), frame.ether_type, frame.payload,
                            NextHop::ethernet(to, mtu()));
}

void EthernetInterface::bind(const IpAddress& address, const LinkAddress& link) {
  next_hops().publish(address, NextHop::ethernet(std::get<MacAddress>(link), mtu()));
}

// Workers derive a group's MAC themselves, so only an invalid next hop gets here.
void EthernetInterface::resolve_group(const IpAddress& group) {
  next_hops().fail(group, Drop::neighbour_unreachable);
}

void EthernetInterface::on_group(const IpAddress& group, bool joined) {
  nic_.listen(MacAddress::of_group(group), joined);
}

void EthernetInterface::on_mtu_changed() {
  for (const neighbour::Neighbour& known : resolver().neighbours(context().now())) {
    if (known.link) bind(known.ip, *known.link);
  }
}

void EthernetInterface::advance_link() {
  // The MAC changes with `ip link`, the reset of a VF, or an adapter that is replaced.
  if (nic_.has_carrier() && !nic_.settings().share && announced_mac_ != nic_.mac()) {
    announced_mac_ = nic_.mac();
    resolver().set_own_addresses({announced_mac_}, context().now());
  }
  if (std::exchange(carrier_, sees_carrier()) != sees_carrier()) refresh();
}

}  // namespace ipoib
