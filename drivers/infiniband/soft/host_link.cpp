#include "infiniband/soft/host_link.hpp"

#include <array>

#include "infiniband/soft/switch.hpp"

namespace ipoib::hca::soft {

const Group* HostLink::broadcast_group(HostIndex host) const {
  return subnet_.group(broadcast_mgid(subnet_.hosts[host].pkey));
}

bool HostLink::is_up(HostIndex host) const {
  return subnet_.hosts[host].online && broadcast_group(host) != nullptr;
}

Gid HostLink::mgid_for(HostIndex host, const IpAddress& group) const {
  const Gid broadcast = broadcast_mgid(subnet_.hosts[host].pkey);
  return group == IpAddress::limited_broadcast() ? broadcast : multicast_mgid(group, broadcast);
}

Envelope HostLink::from(HostIndex host) const {
  const HostPort& port = subnet_.hosts[host];
  return {.slid = port.lid,
          .pkey = port.pkey,
          .source = subnet_.station_at(port.lid).qpn,
          .sgid = port.gid};
}

void HostLink::unicast(HostIndex host, const IpoibAddress& to, EtherType type, Bytes payload) {
  const Port* port = subnet_.port_with(to.gid);
  if (port == nullptr) return subnet_.lose(Loss::no_route);
  Envelope headers = from(host);
  headers.dlid = port->lid;
  headers.has_grh = port->spec.requires_grh;
  headers.dgid = port->gid;
  headers.destination = to.qpn;
  transmit(host, headers, type, payload);
}

void HostLink::multicast(HostIndex host, const IpAddress& group, EtherType type, Bytes payload) {
  const Group* found = subnet_.group(mgid_for(host, group));
  if (found == nullptr) return subnet_.lose(Loss::no_route);
  Envelope headers = from(host);
  headers.dlid = found->record.mlid;
  headers.has_grh = true;
  headers.dgid = found->record.mgid;
  headers.destination = multicast_qpn;
  transmit(host, headers, type, payload);
}

void HostLink::transmit(HostIndex host, Envelope envelope, EtherType type, Bytes payload) {
  const Group* broadcast = broadcast_group(host);
  if (broadcast == nullptr || !subnet_.hosts[host].online) return subnet_.lose(Loss::no_route);
  const IpoibHeader header{uint16_t(type), 0};
  const size_t length = sizeof header + payload.size();
  if (length > mtu_bytes(broadcast->record.mtu.code)) return subnet_.lose(Loss::too_long);
  envelope.qkey = broadcast->record.qkey;
  envelope.sl = broadcast->record.sl;
  const std::array segments{segment_of(bytes_of(header)), segment_of(payload)};
  forward_datagram(subnet_, nullptr, envelope, {segments, uint32_t(length)});
}

}  // namespace ipoib::hca::soft
