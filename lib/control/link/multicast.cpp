#include "control/link/multicast.hpp"

#include "base/error.hpp"

namespace ipoib {

Multicast::Multicast(const LinkContext& context, DatagramQps& qps, uint64_t seed)
    : context_(context), qps_(qps), groups_(context.port.sa(), context.pkey, *this, seed) {}

Multicast::~Multicast() {
  groups_.stop(context_.now);
  while (!outlets_.empty()) close(Gid(outlets_.begin()->first));
}

Gid Multicast::mgid_of(const IpAddress& group) const {
  return group.is_multicast() ? multicast_mgid(group, groups_.broadcast_mgid())
                              : groups_.broadcast_mgid();
}

void Multicast::listen(const IpAddress& group, bool joined) {
  const Instant now = context_.now;
  joined ? groups_.listen(mgid_of(group), now) : groups_.unlisten(mgid_of(group), now);
}

void Multicast::resolve(const IpAddress& group) {
  outlets_[mgid_of(group)].addresses.insert(group);
  offer(mgid_of(group), fabric::Purpose::data);
}

void Multicast::send(const neighbour::Frame& frame, const IpAddress& group) {
  outlets_[mgid_of(group)].frames.add(context_, frame, multicast_qpn);
  offer(mgid_of(group),
        frame.is_solicitation ? fabric::Purpose::solicitation : fabric::Purpose::data);
}

// Sends or drops what waits for the group, unless a join is under way.
void Multicast::offer(const Gid& mgid, fabric::Purpose purpose) {
  switch (groups_.want_to_send(mgid, purpose, context_.now)) {
    case fabric::Readiness::ready:
      return outlets_.at(mgid).slot ? publish(outlets_.at(mgid)) : open(mgid, *groups_.find(mgid));
    case fabric::Readiness::pending: return;
    case fabric::Readiness::absent:
    case fabric::Readiness::throttled: return close(mgid);
  }
}

void Multicast::open(const Gid& mgid, const McMemberRecord& record) {
  Group& group = outlets_[mgid];
  try {
    if (!group.slot) group.slot.emplace(context_.port.queues().address_handles());
    group.slot->set(context_.port.address_for(record));
  } catch (const Error& error) {
    log_.warn(context_.now, "{}: cannot send to group {}: {}", context_.interface.name(), mgid,
              error.what());
    return close(mgid);
  }
  group.mtu = ip_mtu(record.mtu);
  publish(group);
}

void Multicast::publish(Group& group) {
  Interface& interface = context_.interface;
  group.frames.send(context_.injector, interface.id(), group.slot->index(), group.mtu);
  const NextHop hop =
      NextHop::datagram(group.slot->index(), multicast_qpn, std::min(group.mtu, interface.mtu()));
  for (const IpAddress& address : group.addresses) interface.next_hops().publish(address, hop);
}

void Multicast::publish_all() {
  for (auto& [mgid, group] : outlets_) {
    if (group.slot) publish(group);
  }
}

void Multicast::close(const Gid& mgid) {
  const auto found = outlets_.find(mgid);
  if (found == outlets_.end()) return;
  for (const IpAddress& address : found->second.addresses) {
    context_.interface.next_hops().fail(address, Drop::no_group);
  }
  found->second.frames.drop(context_, Drop::no_group);
  outlets_.erase(found);
}

void Multicast::drop_waiting_frames() {
  for (auto& [mgid, group] : outlets_) group.frames.drop(context_, Drop::no_group);
}

void Multicast::group_joined(const Gid& mgid, const McMemberRecord& record, bool receives,
                             Instant /*now*/) {
  receives ? qps_.attach(mgid, record.mlid) : qps_.detach(mgid);
  open(mgid, record);
}

void Multicast::group_left(const Gid& mgid, Instant /*now*/) {
  qps_.detach(mgid);
  close(mgid);
}

void Multicast::group_absent(const Gid& mgid, Instant /*now*/) { close(mgid); }

void Multicast::join_failed(const Gid& mgid, std::string_view cause, uint32_t failures) {
  const std::string& name = context_.interface.name();
  const std::string count = failures > 1 ? fmt::format(" after {} tries", failures) : "";
  if (mgid == groups_.broadcast_mgid()) {
    log::warning("{}: cannot join the broadcast group {}{}: {}", name, mgid, count, cause);
  } else {
    log_.warn(context_.now, "{}: cannot join group {}{}: {}", name, mgid, count, cause);
  }
}

bool Multicast::group_was_used(const Gid& mgid) {
  const auto found = outlets_.find(mgid);
  if (found == outlets_.end()) return false;
  bool used = false;
  for (const IpAddress& address : found->second.addresses) {
    used |= context_.interface.next_hops().take_used(address, NextHops::Asker::link);
  }
  return used;
}

void Multicast::memberships_lost(Instant now) {
  loss_log_.warn(now,
                 "{}: the subnet administrator has dropped our memberships, perhaps for a kernel "
                 "interface on the same port; rejoining",
                 context_.interface.name());
}

}  // namespace ipoib
