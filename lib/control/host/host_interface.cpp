#include "control/host/host_interface.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

// Someone may have deleted the interface or moved it away, which must not stop transit traffic.
void tolerate(const auto& change) {
  try {
    change();
  } catch (const Error& error) {
    log::warning("{}", error.what());
  }
}

}  // namespace

HostInterface::HostInterface(Workers& workers, Pools& pools, kernel::Links& links,
                             const Drivers& drivers, const HostSettings& settings)
    : workers_(workers),
      pools_(pools),
      links_(links),
      first_worker_(settings.first_worker),
      port_(drivers.make_host_port(settings)) {}

HostInterface::~HostInterface() {
  if (interface_ != nullptr) interface_->set_host_queues(nullptr);
}

void HostInterface::start(Interface& interface, int vrf_ifindex) {
  port_->start(contexts_for(workers_, lease_.emplace(pools_, buffer_need())));
  link_mtu_ = interface.link_mtu();
  links_.prepare(ifindex(), {.mtu = link_mtu_, .master = vrf_ifindex});
  interface_ = &interface;
  interface.set_host_queues(
      &queues_.emplace(workers_, queues_of(*port_), first_worker_, /*is_host=*/true));
}

void HostInterface::set_addresses(const std::vector<IpPrefix>& addresses) {
  for (const IpPrefix& address : std::exchange(addresses_, addresses)) {
    if (std::ranges::count(addresses, address) == 0) links_.remove_address(ifindex(), address);
  }
  add_addresses();
}

void HostInterface::add_addresses() {
  for (const IpPrefix& address : addresses_) links_.add_address(ifindex(), address);
  add_link_local();
}

void HostInterface::add_link_local() {
  link_local_ = interface_->link_local();
  if (link_local_.is_unspecified() || interface_->mtu() < least_ipv6_mtu) return;
  try {
    links_.add_address(ifindex(), {link_local_, 64});
  } catch (const Error& error) {
    // A host may have IPv6 switched off.
    log::info("{}: no IPv6 on the host: {}", interface_->name(), error.what());
  }
}

bool HostInterface::on_link(const kernel::Link& link) {
  // Reports from before start() set it up may still be on their way.
  seen_up_ |= link.up;
  if (!seen_up_) return false;
  const bool was_enabled = interface_->is_enabled();
  // With the interface gone, the engine carries on as it was.
  if (link.gone) return false;
  interface_->set_host_state(link.up, link.mtu == link_mtu_ ? UINT16_MAX : link.mtu);
  if (was_enabled || !link.up) return false;
  tolerate([this] { add_addresses(); });
  return true;
}

void HostInterface::advance(bool draining) {
  if (link_local_ != interface_->link_local()) add_link_local();
  if (std::exchange(link_mtu_, interface_->link_mtu()) != interface_->link_mtu()) {
    tolerate([this] { links_.set_mtu(ifindex(), link_mtu_); });
  }
  const bool carrier = interface_->is_up() || (carrier_ && interface_->is_failing_over());
  const bool had_carrier = std::exchange(carrier_, carrier);
  if (carrier && !had_carrier) tolerate([this] { links_.set_carrier(ifindex(), true); });
  // linkwatch may delay a carrier notification by a second, but a dormant state is sent at once.
  const bool dormant = draining || !carrier;
  if (std::exchange(dormant_, dormant) != dormant) {
    tolerate([this] { links_.set_dormant(ifindex(), dormant_); });
  }
  if (had_carrier && !carrier) tolerate([this] { links_.set_carrier(ifindex(), false); });
}

}  // namespace ipoib
