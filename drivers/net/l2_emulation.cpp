#include "net/l2_emulation.hpp"

#include "device/buffers.hpp"
#include "protocol/wire/arp.hpp"
#include "protocol/wire/link_codec.hpp"
#include "protocol/wire/nd.hpp"

namespace ipoib::net {
namespace {

// From each ring in one step. Each may cause an injection, and that ring must not overflow.
constexpr unsigned punt_batch = 128;
constexpr Duration polling_patience = 1s;
constexpr unsigned announcement_rounds = 3;
constexpr Duration announcement_interval = 1s;

// Only multicast is sure to have a GRH.
std::optional<Gid> gid_of_sender(const rte_mbuf* packet) {
  if ((packet->packet_type & kind_link_multicast) == 0) return std::nullopt;
  return load<Gid>(data_of(packet) - datagram_overhead + grh_source_offset);
}

// Nothing if the message does not say.
std::optional<bool> is_from_router(Bytes ipv6_packet) {
  const std::optional<Discovery> type = discovery_type(ipv6_packet);
  if (type == Discovery::router_advertisement) return true;
  if (type != Discovery::neighbour_advertisement) return std::nullopt;
  return (ipv6_packet[sizeof(Ipv6Header) + 4] & nd_format::router_flag) != 0;
}

}  // namespace

L2Emulation::L2Emulation(Context& context, IpoibInterface& interface, PortState& state,
                         size_t receive_queues)
    : context_(context),
      interface_(interface),
      state_(state),
      bindings_(context.now(), context.held(), interface, state.directory, state.claims,
                [this](const MacAddress& peer) { return queue_for(peer); }),
      activity_(receive_queues) {}

bool L2Emulation::read_punts() {
  bool more = false;
  for (size_t index = 0; index < context_.workers().size(); ++index) {
    PmdQueue& queue = state_.queues[index];
    more |= queue.rx.for_control.drain(punt_batch,
                                       [&](rte_mbuf* packet) { receive(queue.rx, packet); });
    more |= queue.rx.strangers.drain(punt_batch, [this](Origin origin) {
      if (!state_.shared.sources.find(origin)) bindings_.identify(origin);
    });
    more |= queue.tx.for_control.drain(punt_batch, [&](rte_mbuf* packet) {
      carries_link_addresses(ether_type_of(packet->packet_type), first_segment(packet))
          ? send_message(packet)
          : send_report(index, packet);
    });
    more |= context_.workers()[index].rings().waiting_packets.drain(
        punt_batch, [&](const WaitingPacket& waiting) { hold(index, waiting); });
  }
  return more;
}

void L2Emulation::receive(Receiver& receiver, rte_mbuf* packet) {
  const Origin origin = origin_of(packet);
  const EtherType type = ether_type_of(packet->packet_type);
  std::optional<MacAddress> source;
  if (carries_link_addresses(type, first_segment(packet))) {
    const auto message = translate(type, first_segment(packet), LinkType::infiniband,
                                   [&](const Mention& mention) -> std::optional<LinkAddress> {
                                     const auto mac = mac_for(mention, origin.lid);
                                     if (mention.is_sender) source = mac;
                                     return mac;
                                   });
    if (!message) return state_.receive_drops.drop(packet, Drop::bad_neighbour_message);
    // Ethernet's addresses are the shorter, so it fits.
    std::ranges::copy(*message, data_of(packet));
    packet->pkt_len = packet->data_len = message->size();
  }
  if (!source) source = state_.shared.sources.find(origin);
  if (const auto gid = gid_of_sender(packet);
      !source && gid && is_unicast(IpoibAddress{0, origin.qpn, *gid})) {
    const Directory::Peer& peer = state_.directory.locate(*gid, origin);
    source = peer.mac;
    bindings_.on_heard(peer);
  }
  if (!source) bindings_.identify(origin);
  put_ethernet_header(packet, source.value_or(stranger_mac(origin)), state_.shared);
  if (!receiver.backlog.try_push(packet)) {
    state_.receive_drops.drop(packet, Drop::receive_ring_full);
  }
}

std::optional<MacAddress> L2Emulation::mac_for(const Mention& mention, Lid lid) {
  auto link = std::get<IpoibAddress>(mention.link);
  link.flags = 0;
  if (!is_unicast(link)) return std::nullopt;
  if (interface_.link() != nullptr && link.gid == interface_.port().status().gid &&
      std::ranges::count(interface_.link()->qps.qpns(), link.qpn) != 0) {
    return mac_in(state_.shared.local_mac());
  }
  // A third party's address (as in a redirect) may be stale, so it must not move a known peer.
  if (!mention.is_sender) return state_.directory.locate(link.gid, {Lid{}, link.qpn}).mac;
  const Directory::Peer& peer = state_.directory.learn(link, mention.address, lid);
  state_.claims.yield(mention.address);
  bindings_.on_heard(peer);
  return peer.mac;
}

void L2Emulation::send_message(rte_mbuf* packet) {
  const Handle<rte_mbuf, rte_pktmbuf_free> owner(packet);
  const auto header = load<EthernetHeader>(data_of(packet) - ethernet_header_size);
  const EtherType type = ether_type_of(packet->packet_type);
  const Bytes bytes = first_segment(packet);
  const size_t queue = queue_for(header.destination);
  const auto message = translate(type, bytes, LinkType::ethernet,
                                 [&](const Mention& mention) -> std::optional<LinkAddress> {
                                   const auto mac = std::get<MacAddress>(mention.link);
                                   if (!mention.is_sender && mac != header.source)
                                     return bindings_.link_of(mac);
                                   if (mention.is_sender)
                                     state_.claims.add(mention.address, context_.now());
                                   return own_address(queue);
                                 });
  if (!message) return context_.drops().count(Drop::bad_neighbour_message);
  if (is_unicast(header.source)) state_.shared.spoken_mac.store(word_of(header.source));
  const bool is_ipv6 = type == EtherType::ipv6;
  if (is_ipv6) state_.claims.is_router = is_from_router(bytes).value_or(state_.claims.is_router);
  if (!interface_.is_up()) return context_.drops().count(Drop::link_down);

  const neighbour::Frame frame{
      .ether_type = type,
      .payload = *message,
      .worker = queue,
      .is_solicitation = is_ipv6 && discovery_type(bytes) == Discovery::neighbour_solicitation};
  if (header.destination.is_multicast()) {
    const bool has_group = is_ipv6 && destination_of(bytes).is_multicast();
    interface_.link()->multicast.send(
        frame, has_group ? destination_of(bytes) : IpAddress::limited_broadcast());
  } else if (const std::optional<IpoibAddress> link = bindings_.link_of(header.destination)) {
    interface_.link()->peers.send(frame, *link);
  } else {
    context_.drops().count(Drop::neighbour_unreachable);
  }
}

// IGMP or MLD, which goes on to its group like any other packet.
void L2Emulation::send_report(size_t queue, rte_mbuf* packet) {
  const Bytes bytes = first_segment(packet);
  const std::optional<MembershipMessage> report = MembershipMessage::parse(bytes);
  if (report && !state_.subscriptions.on_report(*report)) {
    report_log_.warn(context_.now(),
                     "{}: cannot join more than {} reported groups: enable allmulticast mode",
                     interface_.name(), Subscriptions::most_reported_groups);
  }
  const IpAddress group = destination_of(bytes);
  hold(queue, {packet, group.is_multicast() ? group : IpAddress::limited_broadcast()});
}

void L2Emulation::hold(size_t queue, const WaitingPacket& waiting) {
  const Bytes bytes = first_segment(waiting.packet);
  const auto destination = family_of(bytes) ? std::optional(destination_of(bytes)) : std::nullopt;
  context_.held().hold(queue, waiting, context_.now());
  if (waiting.next_hop.is_unicast()) {
    bindings_.resolve(mac_of_hop_key(waiting.next_hop), destination);
  } else {
    interface_.resolve(waiting.next_hop);
  }
}

// There is no RSS, so peers are spread round-robin over the RX queues that are being polled.
size_t L2Emulation::queue_for(const MacAddress& peer) const {
  const Directory::Peer* known = state_.directory.find(peer);
  if (known == nullptr) return 0;
  std::vector<size_t> polled;
  for (size_t queue = 0; queue < activity_.size(); ++queue) {
    if (context_.now() - activity_[queue].polled < polling_patience) polled.push_back(queue);
  }
  return polled.empty() ? 0 : polled[known->ordinal % polled.size()];
}

IpoibAddress L2Emulation::own_address(size_t queue) const {
  if (!interface_.is_up()) return {};
  return {0, interface_.link()->qps.qpns().at(queue), interface_.port().status().gid};
}

void L2Emulation::advance() {
  for (size_t queue = 0; queue < activity_.size(); ++queue) {
    const uint64_t polls = state_.queues[queue].rx.polls.value();
    if (std::exchange(activity_[queue].polls, polls) != polls)
      activity_[queue].polled = context_.now();
  }
  bindings_.advance();
  follow_subscriptions();
  follow_own_address();
}

void L2Emulation::follow_subscriptions() {
  const uint64_t changes = state_.subscriptions.changes() + state_.claims.changes();
  if (std::exchange(changes_followed_, changes) == changes) return;
  Subscriptions::Wanted wanted = state_.subscriptions.wanted();
  for (const auto& [address, used] : state_.claims.all()) {
    if (!address.is_v4()) wanted.joined.insert(solicited_node(address));
  }
  for (const IpAddress& group : wanted.joined) {
    if (joined_.erase(group) == 0) interface_.join(group);
  }
  for (const IpAddress& group : joined_) interface_.leave(group);
  joined_ = std::move(wanted.joined);
  interface_.set_all_multicast(wanted.overheard);
}

void L2Emulation::follow_own_address() {
  if (!interface_.is_up()) {
    identity_ = {};
    return;
  }
  const hca::PortStatus& status = interface_.port().status();
  const auto identity = std::tie(interface_.link()->qps.qpns(), status.gid, status.lid);
  if (identity_ != identity) {
    identity_ = identity;
    announcements_left_ = state_.claims.all().empty() ? 0 : announcement_rounds;
    next_announcement_ = context_.now();
  }
  if (announcements_left_ == 0 || context_.now() < next_announcement_) return;
  --announcements_left_;
  next_announcement_ = context_.now() + announcement_interval;
  for (const auto& [address, used] : state_.claims.all()) {
    interface_.resolver().sender().announce(address, state_.claims.is_router);
  }
}

}  // namespace ipoib::net
