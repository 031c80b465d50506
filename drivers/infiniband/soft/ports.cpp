// The fabric's own ports: their states and their P_Key tables.
#include "base/error.hpp"
#include "infiniband/soft/fabric_parts.hpp"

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

}  // namespace

size_t free_entry(const Port& port, size_t start) {
  for (size_t step = 1; step <= pkey_table_size; ++step) {
    const size_t index = (start + step) % pkey_table_size;
    if (port.pkeys[index] == Pkey{}) return index;
  }
  throw Error("the P_Key table of soft{} is full, at {} entries", port.index, pkey_table_size);
}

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

}  // namespace ipoib::hca::soft
