#include "control/ethernet/ethernet_interface.hpp"

#include <algorithm>

#include "base/log.hpp"

namespace ipoib {
namespace {

Reception reception_for(const kernel::TapState& tap, std::optional<MacAddress> mac) {
  WholeFrames whole = WholeFrames::other_types;
  if (tap.has_uppers || tap.is_promiscuous) whole = WholeFrames::stacked;
  if (tap.is_bridged) whole = WholeFrames::all;
  return {mac, whole, tap.unicast, tap.vlans, tap.is_promiscuous};
}

}  // namespace

EthernetInterface::EthernetInterface(Context& context, const config::EthernetInterface& settings,
                                     NicPort& nic, Placement placement)
    : Interface(context, settings, LinkType::ethernet, placement),
      nic_(nic),
      first_mac_(nic.mac()),
      announced_mac_(first_mac_),
      vlan_(settings.vlan),
      mtu_(settings.mtu) {
  nic_.port().add_interface(id(), vlan_);
  if (!settings.share) resolver().set_own_addresses({first_mac_}, context.now());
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

void EthernetInterface::raise_mtu(uint16_t mtu) {
  if (std::exchange(raise_, mtu) == mtu) return;
  raised_ = nic_.port().raised_mtu();
  raised_.refused = 0;
  if (mtu <= config::largest_ethernet_mtu) nic_.raise_mtu(id(), mtu);
}

std::string EthernetInterface::mtu_refusal() const {
  if (raise_ > config::largest_ethernet_mtu) {
    return fmt::format("on Ethernet the most is {}", config::largest_ethernet_mtu);
  }
  return raise_ != 0 && raised_.refused == raise_ ? raised_.reason : "";
}

bool EthernetInterface::receive(const Reception& reception) {
  return std::exchange(reception_, reception) == reception ||
         nic_.port().set_reception(id(), reception);
}

bool EthernetInterface::follow(const kernel::TapState* tap, std::optional<MacAddress> mac) {
  // The MAC goes alone, so that a refusal is known to be its own.
  const Reception before = reception_;
  Reception with_mac = before;
  with_mac.mac = mac;
  const bool has_mac = receive(with_mac);
  if (!has_mac) receive(before);

  const kernel::TapState state = tap != nullptr ? *tap : kernel::TapState{};
  FrameView view{.is_bridged = state.is_bridged, .shares_vrf = state.shares_vrf};
  std::copy_n(state.virtual_macs.begin(),
              std::min(state.virtual_macs.size(), view.virtual_macs.size()),
              view.virtual_macs.begin());
  // Workers use it only then, and each interface would wait for them at a start.
  if (frame_view_ || state.has_uppers || state.is_promiscuous || state.is_bridged) {
    tell_frame_path(view);
  }
  if (!receive(tap != nullptr ? reception_for(state, reception_.mac) : Reception{})) {
    log::warning(
        "{}: {} may not receive the MACs or VLANs of the devices on it: on its PF, trust this VF",
        name(), device());
  }
  listen_for_host(state.groups);
  return has_mac;
}

void EthernetInterface::listen_for_host(const std::set<MacAddress>& groups) {
  if (groups == host_groups_) return;
  for (const MacAddress& group : groups) nic_.listen(group, true);
  for (const MacAddress& group : std::exchange(host_groups_, groups)) nic_.listen(group, false);
}

void EthernetInterface::tell_frame_path(FrameView view) {
  view.mac = mac();
  if (std::exchange(frame_view_, view) == view) return;
  context().workers().post_to_all(&frame_view_, [id = id(), view](Worker& worker) {
    worker.forwarder().frame_path().set_view(id, view);
  });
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
  if (nic_.has_carrier() && !nic_.settings().share && announced_mac_ != mac()) {
    announced_mac_ = mac();
    resolver().set_own_addresses({announced_mac_}, context().now());
  }
  if (frame_view_) tell_frame_path(*frame_view_);
  if (raise_ != 0) raised_ = nic_.port().raised_mtu();
  if (std::exchange(carrier_, sees_carrier()) != sees_carrier()) refresh();
}

}  // namespace ipoib
