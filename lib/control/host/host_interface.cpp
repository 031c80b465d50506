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
  interface.set_host_queues(
      &queues_.emplace(workers_, queues_of(*port_), settings_.first_worker, /*is_host=*/true));
}

void HostInterface::detach() {
  if (interface_ == nullptr) return;
  for (const IpAddress& group : std::exchange(groups_, {})) interface_->leave(group);
  std::exchange(interface_, nullptr)->set_host_queues(nullptr);
  queues_.reset();
}

kernel::Loss HostInterface::on_link(const kernel::Link& link) {
  if (!link.gone)
    interface_->set_host_state(link.up, link.mtu == link_mtu_ ? UINT16_MAX : link.mtu);
  return kernel::loss_between(std::exchange(reported_, link).value_or(link), link);
}

void HostInterface::on_membership(const IpAddress& group, bool joined) {
  // Interface-local groups never reach a link.
  if (!group.is_v4() && (group.bytes[1] & 0xf) <= 1) return;
  if (joined && groups_.insert(group).second) interface_->join(group);
  if (!joined && groups_.erase(group) != 0) interface_->leave(group);
}

auto HostInterface::take_operation(bool draining, bool is_patient) -> std::optional<Operation> {
  carrier_ = interface_->is_up() || (carrier_ && interface_->is_failing_over());
  if (is_patient && !told_ && !carrier_) return std::nullopt;
  const Operation now{carrier_, draining || !carrier_};
  return std::exchange(told_, now) == now ? std::nullopt : std::optional(now);
}

}  // namespace ipoib
