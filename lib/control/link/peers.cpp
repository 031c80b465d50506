#include "control/link/peers.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace ipoib {
namespace {

// For a GID that is no neighbour's: long enough to answer it, and for a neighbour to return.
constexpr Duration linger_time = 5s;

}  // namespace

Peers::Peers(const LinkContext& context, uint64_t seed)
    : context_(context), paths_(context.port.sa(), context.pkey, *this, seed) {}

Peers::~Peers() {
  for (const auto& [address, link] : links_) context_.interface.next_hops().withdraw(address);
  drop_waiting_frames();
}

Peers::Peer* Peers::find_or_add(const Gid& gid) {
  if (const auto found = peers_.find(gid); found != peers_.end()) return &found->second;
  return paths_.acquire(gid, context_.now) ? &peers_[gid] : nullptr;
}

void Peers::bind(const IpAddress& address, const IpoibAddress& link) {
  NextHops& hops = context_.interface.next_hops();
  const auto known = links_.find(address);
  if (known != links_.end() && known->second != link) {
    if (known->second.gid != link.gid) hops.withdraw(address);
    unbind(address);
  }
  Peer* peer = find_or_add(link.gid);
  if (peer == nullptr) return hops.fail(address, Drop::neighbour_table_full);
  links_.insert_or_assign(address, link);
  peer->addresses.insert(address);
  if (is_reachable(link.gid, *peer)) {
    publish(address, *peer);
  } else if (paths_.state(link.gid) == fabric::PathState::failed) {
    hops.fail(address, Drop::no_path);
  }
}

void Peers::unbind(const IpAddress& address) {
  const auto known = links_.extract(address);
  if (!known) return;
  Peer& peer = peers_.at(known.mapped().gid);
  peer.addresses.erase(address);
  release_if_unused(peer, known.mapped());
  linger(known.mapped().gid, peer);
}

void Peers::release_if_unused(const Peer& peer, const IpoibAddress& link) {
  const auto is_at_link = [&](const IpAddress& address) { return links_.at(address) == link; };
  if (transport_ != nullptr && std::ranges::none_of(peer.addresses, is_at_link)) {
    transport_->release(link);
  }
}

bool Peers::take_used(const Gid& gid, Qpn qpn) {
  const auto found = peers_.find(gid);
  if (found == peers_.end()) return false;
  bool used = false;
  for (const IpAddress& address : found->second.addresses) {
    used |= links_.at(address).qpn == qpn &&
            context_.interface.next_hops().take_used(address, NextHops::Asker::link);
  }
  return used;
}

void Peers::linger(const Gid& gid, Peer& peer) {
  if (!peer.addresses.empty()) return;
  const Instant now = context_.now;
  // Once in the queue is enough, however many frames it is sent.
  if (peer.needed_until > now) return;
  peer.needed_until = now + linger_time;
  lingering_.emplace_back(peer.needed_until, gid);
}

void Peers::send(const neighbour::Frame& frame, const IpoibAddress& to) {
  Peer* peer = find_or_add(to.gid);
  if (peer == nullptr) return context_.drops.count_on(context_.interface.id(), Drop::no_path);
  linger(to.gid, *peer);
  peer->frames.add(context_, frame, to.qpn);
  if (is_reachable(to.gid, *peer)) {
    peer->frames.send(context_.injector, context_.interface.id(), peer->slot->index(), peer->mtu);
  }
}

// Tries again for an address handle that the HCA refused earlier.
bool Peers::is_reachable(const Gid& gid, Peer& peer) {
  const PathRecord* record = peer.slot ? nullptr : paths_.find(gid);
  if (record != nullptr) path_ready(gid, *record, context_.now);
  return peer.slot.has_value();
}

void Peers::path_ready(const Gid& gid, const PathRecord& record, Instant now) {
  Peer& peer = peers_.at(gid);
  try {
    if (!peer.slot) peer.slot.emplace(context_.port.queues().address_handles());
    peer.slot->set(context_.port.address_for(record));
  } catch (const Error& error) {
    return path_failed(gid, error.what(), now);
  }
  peer.mtu = ip_mtu(record.mtu);
  const Lid before = std::exchange(peer.lid, record.dlid);
  if (transport_ != nullptr && before != Lid{} && before != record.dlid) {
    transport_->on_path_changed(gid);
  }
  peer.frames.send(context_.injector, context_.interface.id(), peer.slot->index(), peer.mtu);
  publish(gid);
}

void Peers::path_failed(const Gid& gid, std::string_view cause, Instant now) {
  log_.warn(now, "{}: no path to {}: {}", context_.interface.name(), gid, cause);
  Peer& peer = peers_.at(gid);
  for (const IpAddress& address : peer.addresses) {
    context_.interface.next_hops().fail(address, Drop::no_path);
  }
  peer.frames.drop(context_, Drop::no_path);
  peer.slot.reset();
  if (transport_ != nullptr && std::exchange(peer.lid, Lid{}) != Lid{}) {
    transport_->on_path_changed(gid);
  }
}

void Peers::publish(const IpAddress& address, const Peer& peer) {
  const IpoibAddress& link = links_.at(address);
  const uint16_t mtu = std::min({peer.mtu, datagram_mtu_, context_.interface.mtu()});
  const NextHop datagram = NextHop::datagram(peer.slot->index(), link.qpn, mtu);
  context_.interface.next_hops().publish(
      address, transport_ != nullptr ? transport_->hop_for(address, link, datagram) : datagram);
}

void Peers::publish(const Gid& gid) {
  const auto found = peers_.find(gid);
  if (found == peers_.end() || !found->second.slot) return;
  for (const IpAddress& address : found->second.addresses) publish(address, found->second);
}

void Peers::publish_all() {
  for (const auto& [gid, peer] : peers_) publish(gid);
}

void Peers::drop_waiting_frames() {
  for (auto& [gid, peer] : peers_) peer.frames.drop(context_, Drop::no_path);
}

void Peers::on_lid_sample(const IpAddress& source, Lid lid) {
  const auto link = links_.find(source);
  if (link != links_.end()) on_heard_from(link->second.gid, lid);
}

void Peers::on_heard_from(const Gid& gid, Lid lid) {
  const PathRecord* path = paths_.find(gid);
  // A port with an LMC sends from any of its LIDs.
  const bool is_expected =
      path != nullptr && (uint16_t(path->dlid) ^ uint16_t(lid)) >> context_.port.status().lmc == 0;
  if (!is_expected && paths_.state(gid) != fabric::PathState::resolving) {
    paths_.suspect(gid, context_.now);
  }
}

void Peers::advance() {
  const Instant now = context_.now;
  for (; !lingering_.empty() && lingering_.front().first <= now; lingering_.pop_front()) {
    const auto found = peers_.find(lingering_.front().second);
    if (found == peers_.end() || !found->second.addresses.empty() ||
        found->second.needed_until > now) {
      continue;
    }
    found->second.frames.drop(context_, Drop::no_path);
    paths_.release(found->first);
    peers_.erase(found);
  }
  paths_.advance(now);
}

}  // namespace ipoib
