#include "infiniband/soft/host_neighbours.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace ipoib::hca::soft {
namespace {

// Linux's defaults.
constexpr Duration lock_time = 1s;
constexpr Duration reachable_time = 30s;
constexpr Duration first_probe_delay = 5s;
constexpr Duration probe_interval = 1s;
constexpr uint8_t most_probes = 3;
constexpr size_t most_held = 101;

constexpr size_t most_entries = 1024;

}  // namespace

HostNeighbours::HostNeighbours(Subnet& subnet, HostLink& link, const std::vector<HostSpec>& specs,
                               Transmit transmit)
    : subnet_(subnet), link_(link), specs_(specs), transmit_(std::move(transmit)) {}

void HostNeighbours::check_free(const HostSpec& spec) const {
  for (const auto& prefix : {spec.ipv4, spec.ipv6}) {
    if (prefix && owners_.contains({prefix->address, spec.pkey.partition()})) {
      throw Error("two hosts of the embedded fabric have the address {}", prefix->address);
    }
  }
}

void HostNeighbours::add(HostIndex host) {
  claim_addresses(host);
  caches_.emplace_back();
}

void HostNeighbours::release_addresses(HostIndex host) {
  const HostSpec& spec = specs_[host];
  for (const auto& prefix : {spec.ipv4, spec.ipv6}) {
    if (prefix) owners_.erase({prefix->address, spec.pkey.partition()});
  }
}

void HostNeighbours::claim_addresses(HostIndex host) {
  const HostSpec& spec = specs_[host];
  for (const auto& prefix : {spec.ipv4, spec.ipv6}) {
    if (prefix) owners_[{prefix->address, spec.pkey.partition()}] = host;
  }
}

IpoibAddress HostNeighbours::own_address(HostIndex host) const {
  const HostPort& port = subnet_.hosts[host];
  return {specs_[host].connected_mode ? IpoibAddress::accepts_connections : uint8_t{0},
          subnet_.station_at(port.lid).qpn, port.gid};
}

std::optional<IpAddress> HostNeighbours::own_ip(HostIndex host, Family family) const {
  const auto& prefix = family == Family::ipv4 ? specs_[host].ipv4 : specs_[host].ipv6;
  return prefix ? std::optional(prefix->address) : std::nullopt;
}

std::optional<HostIndex> HostNeighbours::owner(std::optional<HostIndex> receiver, Pkey partition,
                                               const IpAddress& address) const {
  const auto found = owners_.find({address, partition.partition()});
  if (found == owners_.end()) return std::nullopt;
  const HostIndex host = found->second;
  const bool hears = receiver.value_or(host) == host && link_.is_up(host) &&
                     partition.matches(subnet_.hosts[host].pkey);
  return hears ? std::optional(host) : std::nullopt;
}

HostNeighbours::Entry* HostNeighbours::find(HostIndex host, const IpAddress& address) {
  const auto entry = std::ranges::find(caches_[host], address, &Entry::address);
  if (entry == caches_[host].end()) return nullptr;
  if (entry->heard_up_to == last_serial_) return &*entry;
  const auto heard = overheard_.find({address, specs_[host].pkey.partition()});
  if (heard != overheard_.end()) {
    const auto& [overriding, ordinary] = heard->second;
    if (overriding.serial > entry->heard_up_to) {
      consider(*entry, overriding.link, overriding.at, true);
    }
    if (ordinary.serial > std::max(entry->heard_up_to, overriding.serial)) {
      consider(*entry, ordinary.link, ordinary.at, false);
    }
  }
  entry->heard_up_to = last_serial_;
  return &*entry;
}

HostNeighbours::Entry& HostNeighbours::find_or_create(HostIndex host, const IpAddress& address) {
  if (Entry* entry = find(host, address)) return *entry;
  auto& cache = caches_[host];
  if (cache.size() == most_entries) cache.pop_back();
  return cache.emplace_back(Entry{.address = address, .heard_up_to = last_serial_});
}

std::optional<IpoibAddress> HostNeighbours::lookup(HostIndex host, const IpAddress& address) {
  const Entry* entry = find(host, address);
  return entry == nullptr ? std::nullopt : entry->link;
}

void HostNeighbours::set_all_multicast(Pkey partition, const IpAddress& address,
                                       const IpoibAddress& link, bool overrides) {
  Overheard& heard = overheard_[{address, partition.partition()}];
  Claim& claim = overrides ? heard.overriding : heard.ordinary;
  claim = {link, subnet_.now(), ++last_serial_};
}

void HostNeighbours::consider(Entry& entry, const IpoibAddress& link, Instant at, bool overrides) {
  if (entry.link == link || (entry.link && !overrides && at - entry.changed_at <= lock_time))
    return;
  entry.link = link;
  entry.changed_at = at;
  entry.reachable_until = {};
  entry.probes = 0;
  if (entry.held.empty()) entry.next_probe.reset();  // otherwise the timer releases them
}

void HostNeighbours::learn(HostIndex host, Entry& entry, const IpoibAddress& link, bool overrides) {
  consider(entry, link, subnet_.now(), overrides);
  release(host, entry);
}

void HostNeighbours::release(HostIndex host, Entry& entry) {
  if (!entry.link || entry.held.empty()) return;
  entry.next_probe.reset();
  for (const auto& packet : std::exchange(entry.held, {})) transmit_(host, *entry.link, packet);
}

void HostNeighbours::confirm(Entry& entry) {
  entry.reachable_until = subnet_.now() + reachable_time;
  entry.next_probe.reset();
  entry.probes = 0;
}

void HostNeighbours::schedule(HostIndex host, Entry& entry, Duration wait) {
  entry.next_probe = subnet_.now() + wait;
  timers_.emplace(*entry.next_probe, Timer{host, entry.address});
}

void HostNeighbours::send(HostIndex host, const IpAddress& next_hop, Bytes ip_packet) {
  Entry& entry = find_or_create(host, next_hop);
  if (entry.link) {
    release(host, entry);
    if (!entry.next_probe && subnet_.now() >= entry.reachable_until) {
      schedule(host, entry, first_probe_delay);
    }
    return transmit_(host, *entry.link, ip_packet);
  }
  if (entry.held.size() == most_held) return subnet_.lose(Loss::unresolved);
  entry.held.emplace_back(ip_packet.begin(), ip_packet.end());
  if (!entry.next_probe) probe(host, entry);
}

// To the link address while there is one, else to everybody.
void HostNeighbours::probe(HostIndex host, Entry& entry) {
  ++entry.probes;
  schedule(host, entry, probe_interval);
  const auto own = own_ip(host, entry.address.family());
  if (!own) return;
  if (own->is_v4()) {
    send_arp(host, entry.link,
             {.sender_link = own_address(host), .sender_ip = *own, .target_ip = entry.address});
  } else {
    send_nd(host, entry.link,
            {.source = *own,
             .destination = entry.link ? entry.address : solicited_node(entry.address),
             .target = entry.address,
             .link_address = own_address(host)});
  }
}

void HostNeighbours::advance() {
  while (!timers_.empty() && timers_.begin()->first <= subnet_.now()) {
    const auto timer = timers_.extract(timers_.begin());
    const auto [host, address] = timer.mapped();
    Entry* entry = find(host, address);
    if (entry == nullptr || entry->next_probe != timer.key()) continue;
    if (entry->link && !entry->held.empty()) {
      release(host, *entry);
    } else if (entry->probes < most_probes) {
      probe(host, *entry);
    } else {
      for (size_t i = 0; i < entry->held.size(); ++i) subnet_.lose(Loss::unresolved);
      *entry = {.address = address, .heard_up_to = last_serial_};
    }
  }
}

void HostNeighbours::receive(std::optional<HostIndex> host, Pkey partition, const ArpPacket& arp) {
  const auto& link = std::get<IpoibAddress>(arp.sender_link);
  const bool is_request = arp.operation == ArpPacket::Operation::request;
  const bool is_gratuitous =
      arp.sender_ip == arp.target_ip && (is_request || arp.target_link == arp.sender_link);
  const auto asked = owner(host, partition, arp.target_ip);
  if (!host && !arp.sender_ip.is_unspecified()) {
    set_all_multicast(partition, arp.sender_ip, link, is_gratuitous);
  }
  if (asked && is_request && !is_gratuitous) return answer(*asked, arp);
  Entry* entry = host ? find(*host, arp.sender_ip) : nullptr;
  if (entry == nullptr) return;
  learn(*host, *entry, link, is_gratuitous);
  if (!is_request && entry->link == link) confirm(*entry);
}

void HostNeighbours::answer(HostIndex host, const ArpPacket& request) {
  const auto& link = std::get<IpoibAddress>(request.sender_link);
  send_arp(host, link,
           {.operation = ArpPacket::Operation::reply,
            .sender_link = own_address(host),
            .sender_ip = request.target_ip,
            .target_link = link,
            .target_ip = request.sender_ip});
  if (request.sender_ip.is_unspecified()) return;
  learn(host, find_or_create(host, request.sender_ip), link, true);
}

void HostNeighbours::receive(std::optional<HostIndex> host, Pkey partition, const NdPacket& nd) {
  if (nd.type == NdPacket::Type::solicitation) {
    if (const auto asked = owner(host, partition, nd.target)) answer(*asked, nd);
    return;
  }
  const auto* link = nd.link_address ? std::get_if<IpoibAddress>(&*nd.link_address) : nullptr;
  if (!host) {
    if (link != nullptr && nd.overrides) set_all_multicast(partition, nd.target, *link, true);
    return;
  }
  Entry* entry = find(*host, nd.target);
  if (entry == nullptr) return;
  if (link != nullptr && (nd.overrides || !entry->link)) learn(*host, *entry, *link, true);
  if (nd.solicited && entry->link && (link == nullptr || entry->link == *link)) confirm(*entry);
}

void HostNeighbours::answer(HostIndex host, const NdPacket& solicitation) {
  if (solicitation.source.is_unspecified()) return advertise_to_all(host, solicitation.target);
  if (solicitation.link_address) {
    learn(host, find_or_create(host, solicitation.source),
          std::get<IpoibAddress>(*solicitation.link_address), true);
  }
  // Whoever asks by unicast has the link address already.
  const bool gives_address = solicitation.destination.is_multicast();
  NdPacket reply{.type = NdPacket::Type::advertisement,
                 .source = solicitation.target,
                 .destination = solicitation.source,
                 .target = solicitation.target,
                 .solicited = true,
                 .overrides = gives_address};
  if (gives_address) reply.link_address = own_address(host);
  std::array<uint8_t, NdPacket::largest_size> bytes{};
  send(host, solicitation.source, Bytes(bytes).first(reply.write(bytes)));
}

void HostNeighbours::advertise_to_all(HostIndex host, const IpAddress& own) {
  send_nd(host, std::nullopt,
          {.type = NdPacket::Type::advertisement,
           .source = own,
           .destination = all_nodes,
           .target = own,
           .link_address = own_address(host),
           .overrides = true});
}

void HostNeighbours::announce(HostIndex host) {
  if (const auto own = own_ip(host, Family::ipv4)) {
    send_arp(host, std::nullopt,
             {.sender_link = own_address(host), .sender_ip = *own, .target_ip = *own});
  }
  if (const auto own = own_ip(host, Family::ipv6)) advertise_to_all(host, *own);
}

void HostNeighbours::send_arp(HostIndex host, const std::optional<IpoibAddress>& to,
                              const ArpPacket& arp) {
  std::array<uint8_t, ArpPacket::largest_size> buffer{};
  const Bytes bytes = Bytes(buffer).first(arp.write(buffer));
  if (to) return link_.unicast(host, *to, EtherType::arp, bytes);
  link_.multicast(host, IpAddress::limited_broadcast(), EtherType::arp, bytes);
}

void HostNeighbours::send_nd(HostIndex host, const std::optional<IpoibAddress>& to,
                             const NdPacket& nd) {
  std::array<uint8_t, NdPacket::largest_size> buffer{};
  const Bytes bytes = Bytes(buffer).first(nd.write(buffer));
  if (to) return transmit_(host, *to, bytes);
  link_.multicast(host, nd.destination, EtherType::ipv6, bytes);
}

}  // namespace ipoib::hca::soft
