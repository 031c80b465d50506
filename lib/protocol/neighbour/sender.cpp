#include "protocol/neighbour/sender.hpp"

#include <algorithm>
#include <array>

namespace ipoib::neighbour {
namespace {

LinkAddress without_flags(LinkAddress link) {
  if (auto* ipoib = std::get_if<IpoibAddress>(&link)) ipoib->flags = 0;
  return link;
}

bool accepts_connections(const LinkAddress& link) {
  const auto* ipoib = std::get_if<IpoibAddress>(&link);
  return ipoib != nullptr && (ipoib->flags & IpoibAddress::accepts_connections) != 0;
}

}  // namespace

bool Sender::is_own(const LinkAddress& link) const {
  return std::ranges::count(links_, without_flags(link), without_flags) != 0;
}

// The target link address of a request stays zero, even if known: Windows needs that.
void Sender::solicit(const IpAddress& source, const IpAddress& target,
                     const std::optional<LinkAddress>& peer) {
  const IpAddress group = target.is_v4() ? IpAddress::limited_broadcast() : solicited_node(target);
  const Destination destination = peer ? Destination(*peer) : Destination(group);
  if (target.is_v4()) {
    send(ArpPacket{.sender_ip = source, .target_ip = target}, destination);
  } else {
    send(NdPacket{.source = source, .destination = peer ? target : group, .target = target},
         destination);
  }
}

void Sender::solicit_from(size_t worker, const IpAddress& source, const IpAddress& target,
                          const LinkAddress& peer) {
  if (!is_ready()) return;
  transmit({.sender_link = links_.at(worker), .sender_ip = source, .target_ip = target}, peer,
           worker, mark_);
}

void Sender::answer(const IpAddress& own, const IpAddress& asker, const LinkAddress& asker_link) {
  if (own.is_v4()) {
    send(ArpPacket{.operation = ArpPacket::Operation::reply,
                   .sender_ip = own,
                   .target_link = asker_link,
                   .target_ip = asker},
         asker_link);
  } else {
    NdPacket packet = advertisement(own, asker);
    packet.solicited = true;
    send(packet, asker_link);
  }
}

void Sender::announce(const IpAddress& own, bool as_router) {
  if (own.is_v4()) {
    solicit(own, own);
  } else {
    NdPacket packet = advertisement(own, all_nodes);
    packet.router = as_router;
    send(packet, all_nodes);
  }
}

void Sender::announce_to(const IpAddress& own, const IpAddress& peer,
                         const LinkAddress& peer_link) {
  if (own.is_v4()) {
    solicit(own, own, peer_link);
  } else {
    send(advertisement(own, peer), peer_link);
  }
}

// Both leave by one QP, so that they arrive in order.
void Sender::renew_lock(const IpAddress& own, const LinkAddress& peer) {
  if (!is_ready()) return;
  const size_t worker = worker_for(peer);
  for (const LinkAddress& link : {links_.front(), links_[worker]}) {
    transmit({.sender_link = link, .sender_ip = own, .target_ip = own}, peer, worker, mark_);
  }
}

// RFC 4861 section 7.2.8: no Override flag, so that the host's own advertisement wins.
void Sender::answer_for(const IpAddress& host, const IpAddress& source, const IpAddress& asker,
                        const LinkAddress& asker_link) {
  if (host.is_v4()) {
    send(ArpPacket{ArpPacket::Operation::reply, {}, host, asker_link, asker}, asker_link, true);
  } else {
    send(NdPacket{.type = NdPacket::Type::advertisement,
                  .source = source,
                  .destination = asker,
                  .target = host,
                  .solicited = true},
         asker_link, true);
  }
}

void Sender::announce_for(const IpAddress& host, const IpAddress& source, bool overrides) {
  if (host.is_v4()) {
    send(ArpPacket{.sender_ip = host, .target_ip = host}, IpAddress::limited_broadcast(), true);
  } else {
    send(NdPacket{.type = NdPacket::Type::advertisement,
                  .source = source,
                  .destination = all_nodes,
                  .target = host,
                  .overrides = overrides},
         all_nodes, true);
  }
}

// In connected mode Linux opens a new connection for each QPN that it is told, and loses packets
// meanwhile. So such a peer only ever hears the first, and its connection is given a worker
// instead.
size_t Sender::worker_for(const Destination& destination) const {
  const auto* peer = std::get_if<LinkAddress>(&destination);
  if (peer == nullptr || links_.empty()) return 0;
  const bool connects = accepts_connections(*peer) && accepts_connections(links_.front());
  return connects ? 0 : steering_.worker_of(*peer);
}

NdPacket Sender::advertisement(const IpAddress& own, const IpAddress& destination) const {
  return {.type = NdPacket::Type::advertisement,
          .source = own,
          .destination = destination,
          .target = own,
          .router = is_router_,
          .overrides = true};
}

void Sender::send(ArpPacket packet, const Destination& destination, bool on_behalf) {
  if (!is_ready()) return;
  const size_t worker = worker_for(destination);
  packet.sender_link = links_[worker];
  transmit(packet, destination, worker, on_behalf ? ProxyMark::on_behalf : mark_);
}

void Sender::transmit(const ArpPacket& packet, const Destination& destination, size_t worker,
                      ProxyMark mark) {
  std::array<uint8_t, ArpPacket::largest_size + proxy_mark_size> buffer{};
  const size_t size = add_proxy_mark(buffer, packet.write(buffer), EtherType::arp, mark);
  listener_.transmit({EtherType::arp, Bytes(buffer).first(size), destination, worker});
}

// Windows drops a message without a link address, so it goes wherever RFC 4861 allows.
void Sender::send(NdPacket packet, const Destination& destination, bool on_behalf) {
  if (!is_ready()) return;
  const size_t worker = worker_for(destination);
  if (!packet.source.is_unspecified()) packet.link_address = links_[worker];
  std::array<uint8_t, NdPacket::largest_size + proxy_mark_size> buffer{};
  const size_t size = add_proxy_mark(buffer, packet.write(buffer), EtherType::ipv6,
                                     on_behalf ? ProxyMark::on_behalf : mark_);
  listener_.transmit(
      {EtherType::ipv6, Bytes(buffer).first(size), destination, worker,
       packet.type == NdPacket::Type::solicitation && packet.destination.is_multicast()});
}

}  // namespace ipoib::neighbour
