#include "infiniband/soft/hosts.hpp"

#include "base/error.hpp"
#include "protocol/wire/icmp.hpp"
#include "protocol/wire/ip.hpp"
#include "protocol/wire/membership.hpp"

namespace ipoib::hca::soft {
namespace {

constexpr uint64_t first_host_guid = 0x0200'50f7'0100'0000;
constexpr uint64_t first_unnumbered_guid = 0x0200'50f7'9000'0000;
constexpr uint32_t first_host_qpn = 0x100;

// How far its address is past its gateway's, or 0.
uint16_t number_of(const HostSpec& spec) {
  const auto& own = spec.ipv4 ? spec.ipv4 : spec.ipv6;
  const auto& gateway = spec.ipv4 ? spec.ipv4_gateway : spec.ipv6_gateway;
  return own && gateway ? uint16_t(own->address.to_v4() - gateway->to_v4()) : 0;
}

std::vector<IpAddress> standard_groups(const HostSpec& spec) {
  std::vector groups{IpAddress::limited_broadcast()};
  if (spec.ipv4) groups.push_back(all_hosts(Family::ipv4));
  if (spec.ipv6) groups.insert(groups.end(), {all_nodes, solicited_node(spec.ipv6->address)});
  return groups;
}

}  // namespace

Hosts::Hosts(Subnet& subnet, MadNetwork& network, Administrator& sa)
    : subnet_(subnet),
      sa_(sa),
      link_(subnet),
      neighbours_(subnet, link_, specs_,
                  [this](HostIndex host, const IpoibAddress& to, Bytes ip_packet) {
                    transmit(host, to, ip_packet);
                  }),
      connections_(subnet, network, link_, specs_),
      last_guid_(first_unnumbered_guid) {}

Gid Hosts::take_gid(HostIndex host) {
  const Guid guid{++last_guid_};
  subnet_.hosts_by_guid[guid] = host;
  return Gid::of(guid);
}

// A restarted daemon has a new fabric, whose hosts may be added in another order, and the old link
// addresses in its cache. So those follow from a host's partition and IP address.
IpoibAddress Hosts::take_address(HostIndex host) {
  const uint16_t number = number_of(specs_[host]);
  const uint64_t partition = default_pkey.partition() - specs_[host].pkey.partition();
  const Guid guid{first_host_guid + (partition << 16) + number};
  if (number == 0 || !subnet_.hosts_by_guid.emplace(guid, host).second) {
    return {.qpn = subnet_.take_qpn(), .gid = take_gid(host)};
  }
  subnet_.last_qpn = std::max(subnet_.last_qpn, first_host_qpn + number);
  return {.qpn = Qpn{first_host_qpn + number}, .gid = Gid::of(guid)};
}

// Fail now: a host that cannot join its groups would silently miss ARP and ND.
void Hosts::require_groups(const HostSpec& spec) {
  const Gid broadcast = broadcast_mgid(spec.pkey);
  if (!spec.ipv6 || subnet_.group(broadcast) == nullptr) return;
  const Gid mgid = multicast_mgid(solicited_node(spec.ipv6->address), broadcast);
  if (sa_.groups().find_or_create(mgid, broadcast) != nullptr) return;
  throw Error(
      "the embedded fabric has no multicast LID left for host {}: use fewer IPv6 hosts, or let "
      "solicited-node groups share one",
      spec.ipv6->address);
}

HostIndex Hosts::add(const HostSpec& spec) {
  const auto host = HostIndex(specs_.size());
  if (host == most_hosts) throw Error("the embedded fabric has at most {} hosts", most_hosts);
  if ((spec.ipv4 && !spec.ipv4->address.is_v4()) || (spec.ipv6 && spec.ipv6->address.is_v4())) {
    throw Error("a host of the embedded fabric has an address of the wrong family");
  }
  neighbours_.check_free(spec);
  const Subnet::Freeze freeze(subnet_);
  require_groups(spec);
  specs_.push_back(spec);
  received_.push_back(0);
  neighbours_.add(host);
  const IpoibAddress address = take_address(host);
  subnet_.hosts.push_back(
      {.gid = address.gid,
       .lid = subnet_.take_lid({.qpn = address.qpn, .mtu = spec.port_mtu}, host),
       .pkey = spec.limited_member ? Pkey{spec.pkey.partition()} : spec.pkey.as_full_member(),
       .mtu = spec.port_mtu});
  update_station(host);
  join_groups(host);
  report(Trap::port_in_service, host, Traps::sent);
  return host;
}

void Hosts::readdress(HostIndex host, const HostSpec& spec) {
  const Subnet::Freeze freeze(subnet_);
  leave_groups(host);
  neighbours_.release_addresses(host);
  specs_[host] = spec;
  neighbours_.claim_addresses(host);
  join_groups(host);
  neighbours_.announce(host);
}

HostStatus Hosts::status(HostIndex host) const {
  HostStatus status{.lid = subnet_.hosts[host].lid,
                    .address = neighbours_.own_address(host),
                    .online = subnet_.hosts[host].online,
                    .ip_packets_received = received_[host]};
  connections_.add_counts(host, status);
  return status;
}

void Hosts::report(Trap trap, HostIndex host, Traps traps) {
  if (traps == Traps::sent) sa_.notify(trap, subnet_.hosts[host].gid);
}

void Hosts::update_station(HostIndex host) {
  const Subnet::Freeze freeze(subnet_);
  const HostPort& port = subnet_.hosts[host];
  subnet_.stations[size_t(port.lid)].pkey = link_.is_up(host) ? port.pkey : Pkey{};
}

void Hosts::forget_peers(HostIndex host) {
  neighbours_.forget_all(host);
  connections_.forget_all(host);
}

std::vector<IpAddress> Hosts::groups_of(HostIndex host) const {
  std::vector<IpAddress> groups = standard_groups(specs_[host]);
  for (auto [chosen, end] = chosen_groups_.equal_range(host); chosen != end; ++chosen) {
    groups.push_back(chosen->second);
  }
  return groups;
}

void Hosts::join_groups(HostIndex host) {
  if (!link_.is_up(host)) return;
  const Gid broadcast = broadcast_mgid(specs_[host].pkey);
  for (const IpAddress& address : groups_of(host)) {
    Group* group = sa_.groups().find_or_create(link_.mgid_for(host, address), broadcast);
    if (group != nullptr) sa_.groups().add_host(*group, host);
  }
}

void Hosts::leave_groups(HostIndex host) {
  for (const IpAddress& group : groups_of(host)) {
    sa_.groups().remove_host(link_.mgid_for(host, group), host);
  }
}

void Hosts::join(HostIndex host, const IpAddress& group) {
  const std::vector<IpAddress> joined = groups_of(host);
  if (std::ranges::find(joined, group) != joined.end()) return;
  chosen_groups_.emplace(host, group);
  if (!link_.is_up(host)) return;
  Group* found =
      sa_.groups().find_or_create(link_.mgid_for(host, group), broadcast_mgid(specs_[host].pkey));
  if (found != nullptr) sa_.groups().add_host(*found, host);
}

void Hosts::set_online(HostIndex host, bool online, Traps traps) {
  if (subnet_.hosts[host].online == online) return;
  const Subnet::Freeze freeze(subnet_);
  subnet_.hosts[host].online = online;
  update_station(host);
  forget_peers(host);
  online ? join_groups(host) : leave_groups(host);
  report(online ? Trap::port_in_service : Trap::port_out_of_service, host, traps);
}

void Hosts::change_lid(HostIndex host, Traps traps) {
  const Subnet::Freeze freeze(subnet_);
  Lid& lid = subnet_.hosts[host].lid;
  subnet_.free_lid(std::exchange(lid, subnet_.take_lid(subnet_.station_at(lid), host)));
  report(Trap::port_out_of_service, host, traps);
  if (subnet_.hosts[host].online) report(Trap::port_in_service, host, traps);
}

void Hosts::change_qpn(HostIndex host) {
  const Subnet::Freeze freeze(subnet_);
  subnet_.stations[size_t(subnet_.hosts[host].lid)].qpn = subnet_.take_qpn();
  forget_peers(host);
}

void Hosts::move(HostIndex host, Traps traps) {
  const Subnet::Freeze freeze(subnet_);
  report(Trap::port_out_of_service, host, traps);
  subnet_.hosts_by_guid.erase(subnet_.hosts[host].gid.guid());
  subnet_.hosts[host].gid = take_gid(host);
  change_lid(host, Traps::withheld);
  change_qpn(host);
  if (subnet_.hosts[host].online) report(Trap::port_in_service, host, traps);
}

void Hosts::follow(Pkey partition) {
  for (HostIndex host = 0; host < specs_.size(); ++host) {
    if (!specs_[host].pkey.same_partition(partition)) continue;
    update_station(host);
    forget_peers(host);
    join_groups(host);
  }
}

void Hosts::send(HostIndex host, Bytes ip_packet) {
  const auto family = family_of(ip_packet);
  if (!family) throw Error("a host can send only an IPv4 or IPv6 packet");
  if (!link_.is_up(host)) return subnet_.lose(Loss::no_route);
  const HostSpec& spec = specs_[host];
  const auto& subnet = *family == Family::ipv4 ? spec.ipv4 : spec.ipv6;
  const auto& gateway = *family == Family::ipv4 ? spec.ipv4_gateway : spec.ipv6_gateway;
  const IpAddress destination = destination_of(ip_packet);
  if (destination.is_multicast()) {
    link_.multicast(host, destination, ether_type_of(*family), ip_packet);
  } else if (destination == IpAddress::limited_broadcast() ||
             (subnet && subnet->broadcast() == destination)) {
    link_.multicast(host, IpAddress::limited_broadcast(), EtherType::ipv4, ip_packet);
  } else if (destination.is_link_local() || (subnet && subnet->contains(destination))) {
    neighbours_.send(host, destination, ip_packet);
  } else if (gateway) {
    neighbours_.send(host, *gateway, ip_packet);
  } else {
    subnet_.lose(Loss::no_route);
  }
}

void Hosts::transmit(HostIndex host, const IpoibAddress& to, Bytes ip_packet) {
  if (specs_[host].connected_mode && (to.flags & IpoibAddress::accepts_connections) != 0) {
    return connections_.send(host, to, ip_packet);
  }
  link_.unicast(host, to, ether_type_of(destination_of(ip_packet).family()), ip_packet);
}

void Hosts::advance() {
  subnet_.for_hosts.drain(
      [this](const FrameQueue::Label& label, Bytes frame) { receive(label, frame); });
  neighbours_.advance();
  connections_.advance();
}

void Hosts::receive(const FrameQueue::Label& label, Bytes frame) {
  const auto header = read_at<IpoibHeader>(frame);
  const Envelope& envelope = label.envelope;
  const auto host = envelope.is_multicast() ? std::nullopt : std::optional(label.host);
  if (!header || (host && !link_.is_up(*host))) return;
  const EtherType type{uint16_t{header->ether_type}};
  const Bytes payload = frame.subspan(sizeof(IpoibHeader));
  if (type == EtherType::arp) {
    const auto arp = ArpPacket::parse(payload, LinkType::infiniband);
    if (arp) neighbours_.receive(host, envelope.pkey, *arp);
  } else if (type == EtherType::ipv6 && is_neighbour_message(payload)) {
    const auto nd = NdPacket::parse(payload, LinkType::infiniband);
    if (nd) neighbours_.receive(host, envelope.pkey, *nd);
  } else if (const auto family = family_of(payload); family && type == ether_type_of(*family)) {
    if (!host) return receive_multicast_ip(envelope, payload);
    answer_ping(*host, payload);
    receive_ip(*host, envelope, payload);
  }
}

void Hosts::receive_multicast_ip(const Envelope& envelope, Bytes packet) {
  const Group* group = subnet_.group(envelope.dgid);
  if (group == nullptr) return;
  const std::vector<HostIndex> members = group->hosts;  // the observer may change the group
  for (const HostIndex host : members) {
    if (envelope.pkey.matches(subnet_.hosts[host].pkey)) receive_ip(host, envelope, packet);
  }
}

void Hosts::receive_ip(HostIndex host, const Envelope& envelope, Bytes packet) {
  ++received_[host];
  if (!observer_) return;
  observer_({.host = host,
             .partition = {envelope.pkey.partition()},
             .source_lid = envelope.slid,
             .source_qpn = envelope.source,
             .multicast = envelope.is_multicast(),
             .over_connection = envelope.is_reliable(),
             .ip = packet});
}

void Hosts::answer_ping(HostIndex host, Bytes packet) {
  const auto echo = Echo::parse(packet);
  if (!echo || echo->is_reply) return;
  const auto& own = echo->destination.is_v4() ? specs_[host].ipv4 : specs_[host].ipv6;
  if (!own || own->address != echo->destination) return;
  std::vector<uint8_t> reply(packet.size());
  reply.resize(echo->reply().write(reply));
  if (!reply.empty()) send(host, reply);
}

}  // namespace ipoib::hca::soft
