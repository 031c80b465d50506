// The changes and faults that a test can bring on the fabric.
#include <algorithm>

#include "base/error.hpp"
#include "hca/soft/fabric_parts.hpp"
#include "hca/soft/switch.hpp"
#include "wire/membership.hpp"
#include "wire/nd.hpp"

namespace ipoib::hca::soft {
namespace {

McMemberRecord broadcast_record(const PartitionSpec& spec) {
  return {.mgid = broadcast_mgid(spec.pkey),
          .qkey = spec.qkey,
          .mtu = {mtu_code(spec.mtu)},
          .pkey = spec.pkey.as_full_member(),
          .rate = {spec.rate},
          .sl = spec.sl};
}

// The first after `start`, going round.
size_t free_entry(const Port& port, size_t start) {
  for (size_t step = 1; step <= pkey_table_size; ++step) {
    const size_t index = (start + step) % pkey_table_size;
    if (port.pkeys[index] == Pkey{}) return index;
  }
  throw Error("the P_Key table of soft{} is full, at {} entries", port.index, pkey_table_size);
}

}  // namespace

void Fabric::Parts::raise(const Port& port, ibv_event_type event) {
  for (SoftHca* user : port.users) user->raise(event);
}

// A port that is active stays so without a subnet manager.
void Fabric::Parts::update_state(Port& port) {
  const Subnet::Freeze freeze(subnet);
  const bool was_active = port.is_active();
  if (!port.present || !port.cabled) {
    port.state = LinkState::down;
  } else if (!was_active) {
    port.state = sa.is_running() ? LinkState::active : LinkState::awaiting_subnet_manager;
  }
  if (port.is_active() == was_active) return;
  if (was_active) sa.forget(port.index);
  raise(port, was_active ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
  sa.notify(was_active ? Trap::port_out_of_service : Trap::port_in_service, port.gid);
}

void Fabric::Parts::set_pkey(Port& port, Pkey pkey, Membership membership) {
  if (pkey.partition() == 0) throw Error("{} is not a valid P_Key", pkey);
  Pkey wanted{pkey.partition()};
  if (membership == Membership::full) wanted = pkey.as_full_member();
  if (membership == Membership::none && !pkey.same_partition(default_pkey)) wanted = {};
  if (port.membership_in(pkey) == wanted) return;

  const Subnet::Freeze freeze(subnet);
  const auto index = port.index_of(pkey);
  port.pkeys[index ? *index : free_entry(port, pkey_table_size - 1)] = wanted;
  if (wanted == Pkey{}) sa.groups().leave_all(port.index, pkey);
  raise(port, IBV_EVENT_PKEY_CHANGE);
}

void Fabric::set_host_online(HostIndex host, bool online, Traps traps) {
  const Turn turn(*this);
  turn->hosts.set_online(turn->checked(host), online, traps);
}

void Fabric::change_host_lid(HostIndex host, Traps traps) {
  const Turn turn(*this);
  turn->hosts.change_lid(turn->checked(host), traps);
}

void Fabric::change_host_qpn(HostIndex host) {
  const Turn turn(*this);
  turn->hosts.change_qpn(turn->checked(host));
}

void Fabric::move_host(HostIndex host, Traps traps) {
  const Turn turn(*this);
  turn->hosts.move(turn->checked(host), traps);
}

void Fabric::set_host_refuses_connections(HostIndex host, bool refuses) {
  const Turn turn(*this);
  turn->hosts.connections().set_refuses(turn->checked(host), refuses);
}

void Fabric::host_disconnect(HostIndex host) {
  const Turn turn(*this);
  turn->hosts.connections().disconnect_all(turn->checked(host));
}

void Fabric::add_partition(const PartitionSpec& spec) {
  const Turn turn(*this);
  Subnet& subnet = turn->subnet;
  if (mtu_bytes(mtu_code(spec.mtu)) != spec.mtu || spec.mtu == 0) {
    throw Error("a partition's MTU must be 256, 512, 1024, 2048 or 4096, not {}", spec.mtu);
  }
  const Subnet::Freeze freeze(subnet);
  for (Port& port : subnet.ports) turn->set_pkey(port, spec.pkey, Membership::full);
  if (subnet.group(broadcast_mgid(spec.pkey)) != nullptr) {
    for (const Port& port : subnet.ports) turn->raise(port, IBV_EVENT_CLIENT_REREGISTER);
  }
  turn->sa.groups().remove_partition(spec.pkey);
  std::erase_if(subnet.partitions,
                [&](const PartitionSpec& old) { return old.pkey.same_partition(spec.pkey); });
  subnet.partitions.push_back(spec);
  if (spec.has_broadcast_group) turn->sa.groups().create(broadcast_record(spec), true);
  turn->hosts.follow(spec.pkey);
}

void Fabric::remove_partition(Pkey pkey) {
  const Turn turn(*this);
  const Subnet::Freeze freeze(turn->subnet);
  for (Port& port : turn->subnet.ports) turn->set_pkey(port, pkey, Membership::none);
  turn->sa.groups().remove_partition(pkey);
  std::erase_if(turn->subnet.partitions,
                [&](const PartitionSpec& old) { return old.pkey.same_partition(pkey); });
  turn->hosts.follow(pkey);
}

void Fabric::set_membership(PortIndex port, Pkey pkey, Membership membership) {
  const Turn turn(*this);
  turn->set_pkey(turn->port(port), pkey, membership);
}

void Fabric::move_pkey(PortIndex port, Pkey pkey) {
  const Turn turn(*this);
  Port& moving = turn->port(port);
  const auto index = moving.index_of(pkey);
  if (!index) return;
  const Subnet::Freeze freeze(turn->subnet);
  std::swap(moving.pkeys[*index], moving.pkeys[free_entry(moving, *index)]);
  turn->raise(moving, IBV_EVENT_PKEY_CHANGE);
}

void Fabric::stop_sm() { Turn(*this)->sa.stop(); }

void Fabric::restart_sm() {
  const Turn turn(*this);
  turn->sa.restart();
  for (Port& port : turn->subnet.ports) {
    turn->update_state(port);
    if (port.is_active()) turn->raise(port, IBV_EVENT_CLIENT_REREGISTER);
  }
}

// Like mlx4 and mlx5, this raises no IBV_EVENT_SM_CHANGE.
void Fabric::move_sm() {
  const Turn turn(*this);
  Subnet& subnet = turn->subnet;
  const Subnet::Freeze freeze(subnet);
  const Lid old = subnet.sm_lid;
  subnet.sm_lid = subnet.take_lid(subnet.station_at(old), subnet.owners[size_t(old)]);
  subnet.free_lid(old);
  restart_sm();
}

void Fabric::set_sa_mood(SaMood mood) { Turn(*this)->sa.set_mood(mood); }

void Fabric::set_multicast_lids(uint32_t count) {
  Turn(*this)->subnet.options.multicast_lids = count;
}

void Fabric::set_mad_faults(const MadFaults& faults) { Turn(*this)->network.set_faults(faults); }

void Fabric::tamper_with_mads(std::function<void(Mad&)> tamperer) {
  Turn(*this)->network.set_tamperer(std::move(tamperer));
}

void Fabric::inject_mad(PortIndex port, const ReceivedMad& mad) {
  const Turn turn(*this);
  for (SoftHca* user : turn->port(port).users) user->deliver(mad);
}

void Fabric::set_link(PortIndex port, bool up) {
  const Turn turn(*this);
  turn->port(port).cabled = up;
  turn->update_state(turn->port(port));
}

void Fabric::change_lid(PortIndex port, Traps traps) {
  const Turn turn(*this);
  Port& changing = turn->port(port);
  const Subnet::Freeze freeze(turn->subnet);
  turn->subnet.free_lid(
      std::exchange(changing.lid, turn->subnet.take_lid({.qpn = management_qpn}, port)));
  turn->raise(changing, IBV_EVENT_LID_CHANGE);
  if (traps == Traps::withheld || !changing.is_active()) return;
  turn->sa.notify(Trap::port_out_of_service, changing.gid);
  turn->sa.notify(Trap::port_in_service, changing.gid);
}

void Fabric::set_device_present(PortIndex port, bool present) {
  const Turn turn(*this);
  Port& device = turn->port(port);
  device.present = present;
  if (!present) std::ranges::for_each(device.users, &SoftHca::vanish);
  turn->update_state(device);
}

void Fabric::bounce_kernel_interface(PortIndex port, Pkey pkey, bool rejoins) {
  const Turn turn(*this);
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

void Fabric::set_data_loss(uint8_t percent) {
  const Turn turn(*this);
  const Subnet::Freeze freeze(turn->subnet);
  turn->subnet.data_loss_percent = percent;
}

void Fabric::fail_next_send(PortIndex port) { Turn(*this)->port(port).fail_next_send = true; }

void Fabric::break_qps(PortIndex port, std::optional<Qpn> qpn) {
  const Turn turn(*this);
  const Subnet::Freeze freeze(turn->subnet);
  turn->for_qps(port, qpn, &Qp::fail);
}

void Fabric::break_cqs(PortIndex port, std::optional<Qpn> qpn) {
  const Turn turn(*this);
  const Subnet::Freeze freeze(turn->subnet);
  turn->for_qps(port, qpn, [](const Qp& qp) {
    qp.send_completions().fail();
    qp.receive_completions().fail();
  });
}

void Fabric::stick_completions(PortIndex port, std::optional<Qpn> qpn) {
  const Turn turn(*this);
  const Subnet::Freeze freeze(turn->subnet);
  turn->for_qps(port, qpn, [](Qp& qp) { qp.stuck = true; });
}

bool Fabric::inject(PortIndex port, Qpn qpn, const Datagram& datagram, std::optional<Route> route) {
  const Turn turn(*this);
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
