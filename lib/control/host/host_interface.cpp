#include "control/host/host_interface.hpp"

#include <utility>

#include "base/error.hpp"

namespace ipoib {

HostInterface::HostInterface(Workers& workers, Pools& pools, HostSettings settings, BufferNeed need)
    : workers_(workers),
      settings_(std::move(settings)),
      lease_(pools, need),
      contexts_(contexts_for(workers, lease_)) {}

void HostInterface::open(const Drivers& drivers, int ifindex) {
  port_ = drivers.make_host_port(settings_);
  if (int(port_->ifindex()) != ifindex) throw Error("{} has been deleted", settings_.name);
  ifindex_ = ifindex;
  port_->start(contexts_);
}

void HostInterface::attach(Interface& interface) {
  interface_ = &interface;
  ethernet_ = dynamic_cast<EthernetInterface*>(&interface);
  interface.set_host_queues(
      &queues_.emplace(workers_, queues_of(*port_), settings_.first_worker, /*is_host=*/true));
}

void HostInterface::detach() {
  if (interface_ == nullptr) return;
  for (const IpAddress& group : std::exchange(groups_, {})) interface_->leave(group);
  if (ethernet_ != nullptr) {
    ethernet_->follow(nullptr);
    std::exchange(ethernet_, nullptr)->raise_mtu(0);
  }
  std::exchange(interface_, nullptr)->set_host_queues(nullptr);
  queues_.reset();
}

kernel::Loss HostInterface::on_link(const kernel::Link& link) {
  if (!link.gone)
    interface_->set_host_state(link.up, link.mtu == link_mtu_ ? UINT16_MAX : link.mtu);
  if (reported_ && reported_->mtu != link.mtu) has_refused_mtu_ = false;
  return kernel::loss_between(std::exchange(reported_, link).value_or(link), link);
}

auto HostInterface::follow_mtu() -> std::optional<Refusal<uint16_t>> {
  if (!reported_ || reported_->gone) return std::nullopt;
  const auto mtu = uint16_t(reported_->mtu);
  const bool is_raised = mtu > interface_->link_mtu() && mtu != link_mtu_;
  if (ethernet_ != nullptr) ethernet_->raise_mtu(is_raised ? mtu : 0);
  const uint16_t largest = interface_->largest_mtu();
  if (mtu <= largest) carried_mtu_ = mtu;
  if (mtu <= largest || !is_raised || has_refused_mtu_) return std::nullopt;

  std::string reason;
  if (ethernet_ != nullptr) {
    reason = ethernet_->mtu_refusal();
  } else if (interface_->has_carrier()) {  // until then the partition's MTU is not known
    reason = fmt::format("its partition and mode allow {} at most", largest);
  }
  if (reason.empty()) return std::nullopt;
  has_refused_mtu_ = true;
  return Refusal<uint16_t>{mtu, carried_mtu_ <= largest ? carried_mtu_ : interface_->link_mtu(),
                           std::move(reason)};
}

auto HostInterface::follow(const kernel::TapState& tap) -> std::optional<Refusal<MacAddress>> {
  port_->set_mac(tap.mac);
  const bool is_ours = tap.mac == settings_.mac || tap.mac == expected_mac_;
  if (ethernet_ == nullptr) {
    if (is_ours) return std::nullopt;
    return Refusal<MacAddress>{tap.mac, expected_mac_, "InfiniBand has no MAC"};
  }
  if (ethernet_->follow(&tap, is_ours ? std::nullopt : std::optional(tap.mac))) return std::nullopt;
  return Refusal<MacAddress>{tap.mac, ethernet_->mac(),
                             fmt::format("{} refuses to receive it", ethernet_->device())};
}

void HostInterface::on_membership(const IpAddress& group, bool joined) {
  // Interface-local groups never reach a link.
  if (!group.is_v4() && (group.bytes[1] & 0xf) <= 1) return;
  if (joined && groups_.insert(group).second) interface_->join(group);
  if (!joined && groups_.erase(group) != 0) interface_->leave(group);
}

auto HostInterface::take_operation(Drain drain, bool is_patient) -> std::optional<Operation> {
  carrier_ = interface_->is_up() || (carrier_ && interface_->is_failing_over());
  if (is_patient && !told_ && !carrier_) return std::nullopt;
  if (interface_->has_carrier()) speed_ = interface_->speed();
  const bool hides_carrier = drain == Drain::without_infiniband_carrier && ethernet_ == nullptr;
  const Operation now{carrier_ && !hides_carrier, drain != Drain::none || !carrier_, speed_};
  return std::exchange(told_, now) == now ? std::nullopt : std::optional(now);
}

}  // namespace ipoib
