#include "net/directory.hpp"

#include <algorithm>

namespace ipoib::net {
namespace {

constexpr size_t addresses_remembered = 4;

// Every interface on a port forms the same link-local address, so that tells none from another.
bool identifies(const IpAddress& address) {
  return address.is_unicast() && (address.is_v4() || !address.is_link_local());
}

}  // namespace

std::optional<Directory::Position> Directory::recognise(const IpoibAddress& link,
                                                        const IpAddress& address) {
  const auto port = by_port_.find(link.gid);
  if (port == by_port_.end()) return std::nullopt;
  std::optional<Position> at_qpn;
  std::optional<Position> owner;
  std::optional<Position> silent;
  for (const Position peer : port->second) {
    if (peer->link.qpn == link.qpn) at_qpn = peer;
    if (std::ranges::count(peer->addresses, address) != 0) owner = peer;
    if (!peer->has_spoken) silent = peer;
  }
  // An interface that has addresses of its own has only taken this one over.
  if (at_qpn && (!owner || !(*at_qpn)->addresses.empty())) return at_qpn;
  return owner ? owner : silent;
}

const Directory::Peer& Directory::learn(const IpoibAddress& link, const IpAddress& address,
                                        Lid lid) {
  const std::optional<Position> known = recognise(link, address);
  const Position peer = known ? *known : add(link);
  std::vector<Position>& port = by_port_.at(link.gid);
  std::erase(port, peer);
  port.push_back(peer);
  peers_.splice(peers_.end(), peers_, peer);

  peer->link = link;
  peer->has_spoken = true;
  if (identifies(address)) {
    for (const Position other : port) std::erase(other->addresses, address);
    if (peer->addresses.size() == addresses_remembered) {
      peer->addresses.erase(peer->addresses.begin());
    }
    peer->addresses.push_back(address);
  }
  place(*peer, lid);
  return *peer;
}

const Directory::Peer& Directory::locate(const Gid& gid, Origin origin) {
  if (!by_port_.contains(gid)) add({.qpn = origin.qpn, .gid = gid});
  const std::vector<Position>& port = by_port_.at(gid);
  for (const Position peer : port) place(*peer, origin.lid);
  const auto sender = std::ranges::find(port.rbegin(), port.rend(), origin.qpn,
                                        [](Position peer) { return peer->link.qpn; });
  return sender != port.rend() ? **sender : *port.front();
}

const Directory::Peer* Directory::find(const MacAddress& mac) const {
  const auto found = by_mac_.find(mac);
  return found == by_mac_.end() ? nullptr : &*found->second;
}

Directory::Position Directory::add(const IpoibAddress& link) {
  const auto port = by_port_.find(link.gid);
  if (port != by_port_.end() && port->second.size() == most_on_one_port) {
    erase(port->second.front());
  } else if (peers_.size() == capacity_) {
    erase(peers_.begin());
  }
  MacAddress mac = mac_of(link.gid.guid());
  // Made-up GIDs can share a GUID, so the attempts must not run out or take long.
  for (uint32_t attempt = 1; mac == own_mac_ || by_mac_.contains(mac); ++attempt) {
    mac = attempt <= 2 * most_on_one_port ? mac_of(link.gid.guid(), attempt)
                                          : mac_of(Guid{uint64_t{arrivals_} + attempt});
  }
  const auto peer = peers_.insert(peers_.end(), {.mac = mac, .link = link, .ordinal = arrivals_++});
  by_mac_.emplace(mac, peer);
  by_port_[link.gid].push_back(peer);
  return peer;
}

void Directory::erase(Position peer) {
  sources_.erase(peer->lid, peer->mac);
  const auto port = by_port_.find(peer->link.gid);
  std::erase(port->second, peer);
  if (port->second.empty()) by_port_.erase(port);
  by_mac_.erase(peer->mac);
  peers_.erase(peer);
}

void Directory::place(Peer& peer, Lid lid) {
  if (lid == Lid{}) return;
  if ((uint16_t(peer.lid) ^ uint16_t(lid)) >> lmc_ != 0) sources_.erase(peer.lid, peer.mac);
  peer.lid = lid;
  sources_.set({lid, peer.link.qpn}, peer.mac);
}

}  // namespace ipoib::net
