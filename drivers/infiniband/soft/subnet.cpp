#include "infiniband/soft/subnet.hpp"

#include <algorithm>
#include <bit>

#include "base/error.hpp"

namespace ipoib::hca::soft {
namespace {

constexpr uint64_t first_port_guid = 0x0200'50f7'0000'0001;  // locally administered
constexpr uint32_t most_ports = 64;
constexpr uint32_t nobody = 0xffff;

}  // namespace

uint8_t mtu_code(uint16_t bytes) { return uint8_t(std::bit_width(bytes / 256U)); }

std::optional<uint16_t> Port::index_of(Pkey partition) const {
  if (partition.partition() == 0) return std::nullopt;
  const auto* entry =
      std::ranges::find_if(pkeys, [&](Pkey own) { return own.same_partition(partition); });
  return entry == pkeys.end() ? std::nullopt : std::optional(uint16_t(entry - pkeys.begin()));
}

Pkey Port::membership_in(Pkey partition) const {
  const auto entry = index_of(partition);
  return entry ? pkeys[*entry] : Pkey{};
}

Subnet::Freeze::Freeze(Subnet& subnet) : subnet_(subnet) {
  if (subnet_.freeze_depth++ != 0) return;
  for (SpinLock* gate : subnet_.gates) gate->lock();
}

Subnet::Freeze::~Freeze() {
  if (--subnet_.freeze_depth != 0) return;
  for (SpinLock* gate : subnet_.gates) gate->unlock();
}

Subnet::Subnet(const Options& chosen)
    : options(chosen),
      dice(chosen.seed),
      ports(chosen.ports.size()),
      for_hosts(chosen.host_backlog_bytes) {
  if (ports.size() > most_ports) {
    throw Error("the embedded fabric has at most {} ports", most_ports);
  }
  sm_lid = take_lid({.qpn = management_qpn}, nobody);
  for (PortIndex index = 0; index < ports.size(); ++index) {
    Port& port = ports[index];
    port.index = index;
    port.spec = chosen.ports[index];
    port.gid = Gid::of(Guid{first_port_guid + index});
    port.lid = take_lid({.qpn = management_qpn}, index);
    port.pkeys[0] = default_pkey;
  }
}

Port* Subnet::port_at(Lid lid) noexcept {
  if (station_at(lid).qpn != management_qpn) return nullptr;
  const uint16_t owner = owners[size_t(lid)];
  return owner < ports.size() && ports[owner].is_active() ? &ports[owner] : nullptr;
}

Port* Subnet::port_with(const Gid& gid) noexcept {
  const auto port = std::ranges::find(ports, gid, &Port::gid);
  return port != ports.end() && port->is_active() ? &*port : nullptr;
}

std::optional<HostIndex> Subnet::host_at(Lid lid) const noexcept {
  if (!station_at(lid).is_host()) return std::nullopt;
  const HostIndex host = owners[size_t(lid)];
  return hosts[host].online ? std::optional(host) : std::nullopt;
}

const PartitionSpec* Subnet::partition(Pkey pkey) const noexcept {
  for (const PartitionSpec& spec : partitions) {
    if (spec.pkey.same_partition(pkey)) return &spec;
  }
  return nullptr;
}

Group* Subnet::group(const Gid& mgid) noexcept {
  const auto found = groups.find(mgid);
  return found == groups.end() ? nullptr : &found->second;
}

// The limits on hosts and ports leave LIDs to spare, so the search ends.
Lid Subnet::take_lid(Station station, uint32_t owner) {
  do {
    last_lid = last_lid + 1 == uint16_t(first_multicast_lid) ? 1 : last_lid + 1;
  } while (station_at(Lid{last_lid}).qpn != Qpn{});
  if (last_lid >= stations.size()) {
    stations.resize(last_lid + 1);
    owners.resize(last_lid + 1);
  }
  stations[last_lid] = station;
  owners[last_lid] = uint16_t(owner);
  return Lid{last_lid};
}

void Subnet::free_lid(Lid lid) { stations[size_t(lid)] = {}; }

Qpn Subnet::take_qpn() {
  if (Qpn{last_qpn + 1} == multicast_qpn) throw Error("the embedded fabric has run out of QPNs");
  return Qpn{++last_qpn};
}

}  // namespace ipoib::hca::soft
