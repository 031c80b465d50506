#include "infiniband/soft/groups.hpp"

#include <algorithm>

#include "protocol/wire/nd.hpp"

namespace ipoib::hca::soft {
namespace {

constexpr uint8_t full_states = join_state::full | join_state::send_only_full;

}  // namespace

bool Groups::shares_mlid(const Gid& mgid) const {
  if (!subnet_.options.share_solicited_node_mlids) return false;
  const Gid model = multicast_mgid(solicited_node({}), mgid);
  return std::equal(model.bytes.begin(), model.bytes.end() - 3, mgid.bytes.begin());
}

std::optional<Lid> Groups::take_mlid(const McMemberRecord& record) {
  SharedMlid alone;
  SharedMlid& holder = shares_mlid(record.mgid) ? shared_mlids_[record.pkey.partition()] : alone;
  if (holder.group_count == 0) {
    const size_t in_use = unused_mlid_ - uint16_t(first_multicast_lid) - freed_mlids_.size();
    if (in_use >= subnet_.options.multicast_lids) return std::nullopt;
    if (freed_mlids_.empty() && Lid{unused_mlid_} == permissive_lid) return std::nullopt;
    holder.mlid = freed_mlids_.empty() ? Lid{unused_mlid_++}
                                       : freed_mlids_.extract(freed_mlids_.begin()).value();
  }
  ++holder.group_count;
  return holder.mlid;
}

void Groups::free_mlid(const McMemberRecord& record) {
  if (!shares_mlid(record.mgid) || --shared_mlids_[record.pkey.partition()].group_count == 0) {
    freed_mlids_.insert(record.mlid);
  }
}

Group* Groups::create(McMemberRecord record, bool permanent) {
  const auto mlid = take_mlid(record);
  if (!mlid) return nullptr;
  record.mlid = *mlid;
  record.port_gid = {};
  record.join_state = 0;
  record.scope = record.mgid.bytes[1] & 0xf;
  notify_(Trap::group_created, record.mgid);
  const Subnet::Freeze freeze(subnet_);
  Group& group = subnet_.groups[record.mgid];
  group = {record, permanent, std::vector<uint8_t>(subnet_.ports.size())};
  return &group;
}

Group* Groups::find_or_create(const Gid& mgid, const Gid& broadcast) {
  if (Group* group = subnet_.group(mgid)) return group;
  const Group* model = subnet_.group(broadcast);
  if (model == nullptr) return nullptr;
  McMemberRecord record = model->record;
  record.mgid = mgid;
  return create(record);
}

void Groups::remove(Gid mgid) {
  const Subnet::Freeze freeze(subnet_);
  free_mlid(subnet_.groups.at(mgid).record);
  subnet_.groups.erase(mgid);
  notify_(Trap::group_deleted, mgid);
}

void Groups::remove_if_deserted(const Group& group) {
  const auto is_full = [](uint8_t bits) { return (bits & full_states) != 0; };
  if (!group.permanent && group.hosts.empty() && std::ranges::none_of(group.join_states, is_full)) {
    remove(group.record.mgid);
  }
}

void Groups::join(Group& group, PortIndex port, uint8_t bits) {
  const Subnet::Freeze freeze(subnet_);
  group.join_states[port] |= bits;
}

void Groups::leave(const Gid& mgid, PortIndex port, uint8_t bits) {
  Group* group = subnet_.group(mgid);
  if (group == nullptr) return;
  const Subnet::Freeze freeze(subnet_);
  group->join_states[port] &= uint8_t(~bits);
  remove_if_deserted(*group);
}

// Sorted, so that a run does not depend on the hash table's order.
std::vector<Gid> Groups::select(const std::function<bool(const Group&)>& wanted) const {
  std::vector<Gid> mgids;
  for (const auto& [mgid, group] : subnet_.groups) {
    if (wanted(group)) mgids.push_back(mgid);
  }
  std::ranges::sort(mgids);
  return mgids;
}

void Groups::leave_all(PortIndex port, std::optional<Pkey> partition) {
  const auto joined = select([&](const Group& group) {
    return group.join_states[port] != 0 &&
           (!partition || partition->same_partition(group.record.pkey));
  });
  for (const Gid& mgid : joined) leave(mgid, port, 0xf);
}

void Groups::add_host(Group& group, HostIndex host) {
  const Subnet::Freeze freeze(subnet_);
  group.hosts.push_back(host);
}

void Groups::remove_host(const Gid& mgid, HostIndex host) {
  Group* group = subnet_.group(mgid);
  if (group == nullptr) return;
  const Subnet::Freeze freeze(subnet_);
  std::erase(group->hosts, host);
  remove_if_deserted(*group);
}

void Groups::remove_partition(Pkey partition) {
  const auto within = [&](const Group& group) {
    return partition.same_partition(group.record.pkey);
  };
  for (const Gid& mgid : select(within)) remove(mgid);
}

}  // namespace ipoib::hca::soft
