#include "infiniband/soft/faults.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "infiniband/soft/fabric_parts.hpp"
#include "infiniband/soft/switch.hpp"
#include "protocol/wire/membership.hpp"
#include "protocol/wire/nd.hpp"

namespace ipoib::hca::soft {

void Faults::set_host_online(HostIndex host, bool online, Traps traps) {
  const Turn turn(fabric_);
  turn->hosts.set_online(turn->checked(host), online, traps);
}

void Faults::change_host_lid(HostIndex host, Traps traps) {
  const Turn turn(fabric_);
  turn->hosts.change_lid(turn->checked(host), traps);
}

void Faults::change_host_qpn(HostIndex host) {
  const Turn turn(fabric_);
  turn->hosts.change_qpn(turn->checked(host));
}

void Faults::move_host(HostIndex host, Traps traps) {
  const Turn turn(fabric_);
  turn->hosts.move(turn->checked(host), traps);
}

void Faults::set_host_refuses_connections(HostIndex host, bool refuses) {
  const Turn turn(fabric_);
  turn->hosts.connections().set_refuses(turn->checked(host), refuses);
}

void Faults::host_disconnect(HostIndex host) {
  const Turn turn(fabric_);
  turn->hosts.connections().disconnect_all(turn->checked(host));
}

void Faults::remove_partition(Pkey pkey) {
  const Turn turn(fabric_);
  const Subnet::Freeze freeze(turn->subnet);
  for (Port& port : turn->subnet.ports) turn->set_pkey(port, pkey, Membership::none);
  turn->sa.groups().remove_partition(pkey);
  std::erase_if(turn->subnet.partitions,
                [&](const PartitionSpec& old) { return old.pkey.same_partition(pkey); });
  turn->hosts.follow(pkey);
}

void Faults::set_membership(PortIndex port, Pkey pkey, Membership membership) {
  const Turn turn(fabric_);
  turn->set_pkey(turn->port(port), pkey, membership);
}

void Faults::move_pkey(PortIndex port, Pkey pkey) {
  const Turn turn(fabric_);
  Port& moving = turn->port(port);
  const auto index = moving.index_of(pkey);
  if (!index) return;
  const Subnet::Freeze freeze(turn->subnet);
  std::swap(moving.pkeys[*index], moving.pkeys[free_entry(moving, *index)]);
  turn->raise(moving, IBV_EVENT_PKEY_CHANGE);
}

void Faults::stop_sm() { Turn(fabric_)->sa.stop(); }

void Faults::restart_sm() {
  const Turn turn(fabric_);
  turn->sa.restart();
  for (Port& port : turn->subnet.ports) {
    turn->update_state(port);
    if (port.is_active()) turn->raise(port, IBV_EVENT_CLIENT_REREGISTER);
  }
}

// Like mlx4 and mlx5, this raises no IBV_EVENT_SM_CHANGE.
void Faults::move_sm() {
  const Turn turn(fabric_);
  Subnet& subnet = turn->subnet;
  const Subnet::Freeze freeze(subnet);
  const Lid old = subnet.sm_lid;
  subnet.sm_lid = subnet.take_lid(subnet.station_at(old), subnet.owners[size_t(old)]);
  subnet.free_lid(old);
  restart_sm();
}

void Faults::set_sa_mood(SaMood mood) { Turn(fabric_)->sa.set_mood(mood); }

void Faults::set_multicast_lids(uint32_t count) {
  Turn(fabric_)->subnet.options.multicast_lids = count;
}

void Faults::set_mad_faults(const MadFaults& faults) { Turn(fabric_)->network.set_faults(faults); }

void Faults::tamper_with_mads(std::function<void(Mad&)> tamperer) {
  Turn(fabric_)->network.set_tamperer(std::move(tamperer));
}

void Faults::inject_mad(PortIndex port, const ReceivedMad& mad) {
  const Turn turn(fabric_);
  for (SoftHca* user : turn->port(port).users) user->deliver(mad);
}

void Faults::set_link(PortIndex port, bool up) {
  const Turn turn(fabric_);
  turn->port(port).cabled = up;
  turn->update_state(turn->port(port));
}

void Faults::change_lid(PortIndex port, Traps traps) {
  const Turn turn(fabric_);
  Port& changing = turn->port(port);
  const Subnet::Freeze freeze(turn->subnet);
  turn->subnet.free_lid(
      std::exchange(changing.lid, turn->subnet.take_lid({.qpn = management_qpn}, port)));
  turn->raise(changing, IBV_EVENT_LID_CHANGE);
  if (traps == Traps::withheld || !changing.is_active()) return;
  turn->sa.notify(Trap::port_out_of_service, changing.gid);
  turn->sa.notify(Trap::port_in_service, changing.gid);
}

void Faults::set_device_present(PortIndex port, bool present) {
  const Turn turn(fabric_);
  Port& device = turn->port(port);
  device.present = present;
  if (!present) std::ranges::for_each(device.users, &SoftHca::vanish);
  turn->update_state(device);
}

void Faults::bounce_kernel_interface(PortIndex port, Pkey pkey, bool rejoins) {
  const Turn turn(fabric_);
  const Port& shared = turn->port(port);
  if (!shared.is_active() || !shared.index_of(pkey) || !turn->sa.is_running()) return;
  Groups& groups = turn->sa.groups();
  const Gid broadcast = broadcast_mgid(pkey);
  const IpAddress link_local = link_local_address(shared.gid.guid());
  for (const Gid& mgid : {broadcast, multicast_mgid(all_hosts(Family::ipv4), broadcast),
                          multicast_mgid(all_nodes, broadcast),
                          multicast_mgid(solicited_node(link_local), broadcast)}) {
    groups.leave(mgid, port, join_state::full | join_state::send_only_full);
    Group* group = rejoins ? groups.find_or_create(mgid, broadcast) : nullptr;
    if (group != nullptr) groups.join(*group, port, join_state::full);
  }
}

void Faults::set_data_loss(uint8_t percent) {
  const Turn turn(fabric_);
  const Subnet::Freeze freeze(turn->subnet);
  turn->subnet.data_loss_percent = percent;
}

void Faults::fail_next_send(PortIndex port) { Turn(fabric_)->port(port).fail_next_send = true; }

void Faults::break_qps(PortIndex port, std::optional<Qpn> qpn) {
  const Turn turn(fabric_);
  const Subnet::Freeze freeze(turn->subnet);
  turn->for_qps(port, qpn, &Qp::fail);
}

void Faults::break_cqs(PortIndex port, std::optional<Qpn> qpn) {
  const Turn turn(fabric_);
  const Subnet::Freeze freeze(turn->subnet);
  turn->for_qps(port, qpn, [](const Qp& qp) {
    qp.send_completions().fail();
    qp.receive_completions().fail();
  });
}

void Faults::stick_completions(PortIndex port, std::optional<Qpn> qpn) {
  const Turn turn(fabric_);
  const Subnet::Freeze freeze(turn->subnet);
  turn->for_qps(port, qpn, [](Qp& qp) { qp.stuck = true; });
}

void Faults::overrun_peers(PortIndex port, unsigned times) {
  constexpr Duration longest_rnr_delay = 655'360us;
  const Turn turn(fabric_);
  const Subnet::Freeze freeze(turn->subnet);
  const Instant end = turn->subnet.now() + times * longest_rnr_delay;
  turn->for_qps(port, {}, [&](Qp& qp) { qp.resend_at = end; });
}

void Faults::withhold_last_wqe_events(PortIndex port) {
  Turn(fabric_)->port(port).withholds_last_wqe_events = true;
}

void Faults::slow_qp_commands(PortIndex port, std::function<void()> meanwhile) {
  Turn(fabric_)->port(port).during_qp_commands = std::move(meanwhile);
}

bool Faults::inject(PortIndex port, Qpn qpn, const Datagram& datagram, std::optional<Route> route) {
  const Turn turn(fabric_);
  const Port& to = turn->port(port);
  const auto found = to.qps.find(qpn);
  if (found == to.qps.end() || !found->second->can_receive()) return false;
  Qp& qp = *found->second;
  if (!qp.is_reliable() && datagram.bytes.size() > to.spec.mtu) return false;
  const Envelope envelope{.slid = datagram.source_lid,
                          .has_grh = route.has_value(),
                          .source = datagram.source_qpn,
                          .sgid = route.value_or(Route{}).source,
                          .dgid = route.value_or(Route{}).destination};
  const ibv_sge segment = segment_of(datagram.bytes);
  return place(qp, envelope, {{&segment, 1}, segment.length}) == Verdict::delivered;
}

}  // namespace ipoib::hca::soft
