#include "infiniband/soft/administrator.hpp"

#include <algorithm>

namespace ipoib::hca::soft {
namespace {

constexpr Trap every_trap{0xffff};
constexpr Guid sm_guid{0x0200'50f7'0000'ffff};
constexpr uint8_t packet_life = 18;  // about a second, OpenSM's default
constexpr uint8_t host_rate = 16;
constexpr uint8_t default_group_mtu = 4;
constexpr uint8_t default_group_rate = 3;

bool has_all(uint64_t mask, uint64_t wanted) { return (mask & wanted) == wanted; }

bool satisfies(ipoib::Selector selector, uint32_t asked, uint32_t actual) {
  switch (selector) {
    case ipoib::Selector::greater_than: return actual > asked;
    case ipoib::Selector::less_than: return actual < asked;
    case ipoib::Selector::exactly: return actual == asked;
    case ipoib::Selector::best: break;
  }
  return true;
}

bool agrees_with(const McMemberRecord& group, const McMemberRecord& asked, uint64_t mask) {
  using namespace member_mask;
  const auto unless_masked = [&](uint64_t bits, bool holds) {
    return !has_all(mask, bits) || holds;
  };
  return unless_masked(mtu_selector,
                       satisfies(asked.mtu.selector, asked.mtu.code, group.mtu.code)) &&
         unless_masked(rate_selector, satisfies(asked.rate.selector, rate_mbps(asked.rate.code),
                                                rate_mbps(group.rate.code))) &&
         unless_masked(qkey, asked.qkey == group.qkey) &&
         unless_masked(pkey, asked.pkey.same_partition(group.pkey)) &&
         unless_masked(traffic_class, asked.traffic_class == group.traffic_class) &&
         unless_masked(sl, asked.sl == group.sl) &&
         unless_masked(flow_label, asked.flow_label == group.flow_label) &&
         unless_masked(hop_limit, asked.hop_limit == group.hop_limit);
}

bool may_join(const Port& port, const McMemberRecord& group) {
  return port.index_of(group.pkey) && mtu_bytes(group.mtu.code) <= port.spec.mtu &&
         rate_mbps(group.rate.code) <= rate_mbps(port.spec.rate);
}

McMemberRecord membership(const Group& group, const Port& port) {
  McMemberRecord record = group.record;
  record.port_gid = port.gid;
  record.join_state = group.join_states[port.index];
  return record;
}

}  // namespace

Administrator::Administrator(Subnet& subnet, MadNetwork& network)
    : subnet_(subnet),
      network_(network),
      groups_(subnet, [this](Trap trap, const Gid& gid) { notify(trap, gid); }) {}

void Administrator::count(const SaMessage& request) {
  ++counts_.requests;
  switch (attribute_of(request.record)) {
    case McMemberRecord::attribute:
      if (request.method == MadMethod::set) {
        ++counts_.joins;
      } else {
        ++(request.method == MadMethod::remove ? counts_.leaves : counts_.member_queries);
      }
      break;
    case PathRecord::attribute: ++counts_.path_queries; break;
    case InformInfo::attribute: ++counts_.subscriptions; break;
    default: break;
  }
}

void Administrator::receive(const MadPacket& packet) {
  const auto message = decode_sa(packet.bytes);
  if (!message || !packet.pkey.same_partition(default_pkey)) return;
  if (is_response(message->method)) return;
  count(*message);
  if (!running_ || mood_ == SaMood::silent) return;
  const uint32_t rate = subnet_.options.sa_queries_per_second;
  if (rate == 0) {
    serve(packet, *message);
  } else if (backlog_.size() >= subnet_.options.sa_backlog) {
    ++counts_.dropped_in_overload;
  } else {
    idle_at_ = std::max(idle_at_, subnet_.now()) + Duration(1s) / rate;
    backlog_.push_back({packet, *message, idle_at_});
  }
}

void Administrator::advance() {
  for (; !backlog_.empty() && backlog_.front().due <= subnet_.now(); backlog_.pop_front()) {
    serve(backlog_.front().packet, backlog_.front().message);
  }
}

void Administrator::serve(const MadPacket& packet, const SaMessage& request) {
  const Port* from = subnet_.port_at(packet.slid);
  if (from == nullptr) return;
  SaMessage response = request;
  response.status = mood_ == SaMood::busy ? MadStatus::busy : answer(*from, response);
  response.method = response_to(request.method);
  if (response.status != MadStatus::ok) {
    response.record = UnknownRecord{attribute_of(request.record)};  // zeros
  }
  send(*from, packet.has_grh, response);
}

void Administrator::send(const Port& to, bool has_grh, const SaMessage& message) {
  network_.send({.slid = subnet_.sm_lid,
                 .dlid = to.lid,
                 .pkey = default_pkey.as_full_member(),
                 .has_grh = has_grh,
                 .sgid = Gid::of(sm_guid),
                 .bytes = encode(message)});
}

MadStatus Administrator::answer(const Port& from, SaMessage& message) {
  const MadMethod method = message.method;
  auto* member = std::get_if<McMemberRecord>(&message.record);
  auto* path = std::get_if<PathRecord>(&message.record);
  auto* inform = std::get_if<InformInfo>(&message.record);
  auto* info = std::get_if<ClassPortInfo>(&message.record);
  if (info != nullptr && method == MadMethod::get) {
    *info = {.capabilities2 = ClassPortInfo::send_only_full_members, .response_time = packet_life};
    return MadStatus::ok;
  }
  if (mood_ == SaMood::unaware_of_ports) {
    return path != nullptr ? MadStatus::invalid_gid : MadStatus::request_invalid;
  }
  if (member != nullptr && method == MadMethod::set) return join(*member, message.mask);
  if (member != nullptr && method == MadMethod::remove) return leave(*member, message.mask);
  if (member != nullptr && method == MadMethod::get) return get_member(*member, message.mask);
  if (path != nullptr && method == MadMethod::get) return get_path(from, *path, message.mask);
  if (inform != nullptr && method == MadMethod::set) return subscribe(from, *inform);
  return MadStatus::unsupported_attribute;
}

MadStatus Administrator::join(McMemberRecord& record, uint64_t mask) {
  if (!has_all(mask, member_mask::leave)) return MadStatus::too_few_components;
  const Port* port = subnet_.port_with(record.port_gid);
  if (port == nullptr || record.join_state == 0) return MadStatus::request_invalid;
  if (subnet_.group(record.mgid) == nullptr) {
    const MadStatus status = create_group(*port, record, mask);
    if (status != MadStatus::ok) return status;
  }
  Group& group = subnet_.groups.at(record.mgid);
  if (!agrees_with(group.record, record, mask) || !may_join(*port, group.record)) {
    return MadStatus::request_invalid;
  }
  groups_.join(group, port->index, record.join_state);
  record = membership(group, *port);
  return MadStatus::ok;
}

MadStatus Administrator::create_group(const Port& port, McMemberRecord record, uint64_t mask) {
  if ((record.join_state & (join_state::full | join_state::send_only_full)) == 0) {
    return MadStatus::request_invalid;
  }
  if (!has_all(mask, member_mask::least_to_create)) return MadStatus::too_few_components;
  const McMemberRecord asked = record;
  record.mtu = {has_all(mask, member_mask::mtu) ? asked.mtu.code : default_group_mtu};
  record.rate = {has_all(mask, member_mask::rate) ? asked.rate.code : default_group_rate};
  record.packet_life = {packet_life};
  if (!record.mgid.is_multicast() || mtu_bytes(record.mtu.code) == 0 ||
      rate_mbps(record.rate.code) == 0 || !agrees_with(record, asked, mask) ||
      !may_join(port, record)) {
    return MadStatus::request_invalid;
  }
  if (groups_.create(record) == nullptr) return MadStatus::no_resources;
  ++counts_.groups_created;
  return MadStatus::ok;
}

MadStatus Administrator::leave(McMemberRecord& record, uint64_t mask) {
  if (!has_all(mask, member_mask::leave)) return MadStatus::too_few_components;
  const Port* port = subnet_.port_with(record.port_gid);
  const Group* group = subnet_.group(record.mgid);
  const uint8_t bits = record.join_state;
  if (port == nullptr || group == nullptr || bits == 0 ||
      !has_all(group->join_states[port->index], bits)) {
    return MadStatus::request_invalid;
  }
  record = membership(*group, *port);
  record.join_state &= uint8_t(~bits);
  groups_.leave(record.mgid, port->index, bits);
  return MadStatus::ok;
}

MadStatus Administrator::get_group_at(McMemberRecord& record) {
  const McMemberRecord* found = nullptr;
  for (const auto& [mgid, group] : subnet_.groups) {
    if (group.record.mlid != record.mlid) continue;
    if (std::exchange(found, &group.record) != nullptr) return MadStatus::too_many_records;
  }
  if (found == nullptr) return MadStatus::no_records;
  record = *found;
  return MadStatus::ok;
}

MadStatus Administrator::get_member(McMemberRecord& record, uint64_t mask) {
  if (mask == member_mask::mlid) return get_group_at(record);
  if (!has_all(mask, member_mask::mgid)) return MadStatus::too_many_records;
  const Group* group = subnet_.group(record.mgid);
  if (group == nullptr || !agrees_with(group->record, record, mask)) return MadStatus::no_records;
  if (has_all(mask, member_mask::port_gid)) {
    const Port* port = subnet_.port_with(record.port_gid);
    const uint8_t state = port != nullptr ? group->join_states[port->index] : 0;
    if (state == 0 || (has_all(mask, member_mask::join_state) && state != record.join_state)) {
      return MadStatus::no_records;
    }
  }
  record = group->record;  // without the SM's key, PortGID and JoinState read as zero
  return MadStatus::ok;
}

std::optional<Administrator::Endpoint> Administrator::find_endpoint(const Gid& gid,
                                                                    Pkey partition) {
  if (const Port* port = subnet_.port_with(gid)) {
    return Endpoint{port->lid, port->membership_in(partition), port->spec.mtu, port->spec.rate};
  }
  const auto found = subnet_.hosts_by_guid.find(gid.guid());
  if (found == subnet_.hosts_by_guid.end()) return std::nullopt;
  const HostPort& host = subnet_.hosts[found->second];
  if (!host.online || host.gid != gid) return std::nullopt;
  return Endpoint{host.lid, subnet_.station_at(host.lid).pkey, host.mtu, host_rate};
}

MadStatus Administrator::get_path(const Port& from, PathRecord& record, uint64_t mask) {
  if (has_all(mask, path_mask::dlid) && !has_all(mask, path_mask::dgid)) {
    const Port* port = subnet_.port_at(record.dlid);
    const std::optional<HostIndex> host = subnet_.host_at(record.dlid);
    if (port == nullptr && !host) return MadStatus::no_records;
    record.dgid = host ? subnet_.hosts[*host].gid : port->gid;
    mask |= path_mask::dgid;
  }
  if (!has_all(mask, path_mask::dgid | path_mask::sgid)) return MadStatus::too_few_components;
  const Pkey pkey = has_all(mask, path_mask::pkey) ? record.pkey : default_pkey;
  const auto near = find_endpoint(record.sgid, pkey);
  const auto far = find_endpoint(record.dgid, pkey);
  if (!near || !far) return MadStatus::invalid_gid;
  if (!from.index_of(pkey) || !near->pkey.same_partition(pkey) || !near->pkey.matches(far->pkey)) {
    return MadStatus::no_records;
  }
  const PartitionSpec* partition = subnet_.partition(pkey);
  record = {.dgid = record.dgid,
            .sgid = record.sgid,
            .dlid = far->lid,
            .slid = near->lid,
            .traffic_class = record.traffic_class,
            .reversible = true,
            .pkey = pkey,
            .sl = partition == nullptr ? uint8_t{0} : partition->sl,
            .mtu = {mtu_code(std::min(near->mtu, far->mtu))},
            .rate = {std::ranges::min(near->rate, far->rate, {}, rate_mbps)},
            .packet_life = {packet_life}};
  return MadStatus::ok;
}

MadStatus Administrator::subscribe(const Port& from, const InformInfo& record) {
  if (!record.generic || record.qpn != management_qpn) return MadStatus::request_invalid;
  const Subscription subscription{from.index, record.trap, record.gid};
  if (record.subscribe) {
    subscriptions_.insert(subscription);
  } else if (subscriptions_.erase(subscription) == 0) {
    return MadStatus::request_invalid;
  }
  return MadStatus::ok;
}

void Administrator::notify(Trap trap, const Gid& gid) {
  if (!running_ || mood_ == SaMood::silent) return;
  for (const Subscription& subscription : subscriptions_) {
    if (subscription.trap != trap && subscription.trap != every_trap) continue;
    if (subscription.gid != Gid{} && subscription.gid != gid) continue;
    send(subnet_.ports[subscription.port], false,
         {.method = MadMethod::report,
          .transaction = ++counts_.reports_sent,
          .record = Notice{.trap = trap,
                           .issuer_lid = subnet_.sm_lid,
                           .gid = gid,
                           .issuer_gid = Gid::of(sm_guid)}});
  }
}

void Administrator::stop() {
  running_ = false;
  backlog_.clear();
  idle_at_ = {};
}

void Administrator::restart() {
  stop();
  for (const Port& port : subnet_.ports) forget(port.index);
  running_ = true;
}

void Administrator::forget(PortIndex port) {
  std::erase_if(subscriptions_, [&](const Subscription& entry) { return entry.port == port; });
  groups_.leave_all(port);
}

}  // namespace ipoib::hca::soft
