#include "engine/ethernet_peers.hpp"

#include <rte_bus_vdev.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include "device/buffers.hpp"
#include "protocol/wire/arp.hpp"
#include "protocol/wire/ip.hpp"
#include "protocol/wire/nd.hpp"

namespace ipoib {
namespace {

rte_ring* new_ring() {
  return rte_ring_create(unique_name("peers").c_str(), 4096, SOCKET_ID_ANY, 0);
}

void add(Packet& packet, Bytes bytes) { packet.insert(packet.end(), bytes.begin(), bytes.end()); }

rte_mbuf* take(rte_ring* ring) {
  void* packet = nullptr;
  return rte_ring_dequeue(ring, &packet) == 0 ? static_cast<rte_mbuf*>(packet) : nullptr;
}

}  // namespace

EthernetPeers::EthernetPeers() : to_gateway_(new_ring()), from_gateway_(new_ring()) {
  rte_ring* receiving = to_gateway_.get();
  rte_ring* sending = from_gateway_.get();
  rte_ether_addr mac{};
  rte_eth_macaddr_get(rte_eth_from_rings("site", &receiving, 1, &sending, 1, 0), &mac);
  gateway_ = load<MacAddress>(&mac);
}

EthernetPeers::~EthernetPeers() { rte_vdev_uninit(std::string(device).c_str()); }

MacAddress EthernetPeers::mac_of(const IpAddress& station) {
  return {{2, 0, station.bytes[12], station.bytes[13], station.bytes[14], station.bytes[15]}};
}

void EthernetPeers::send_frame(Bytes frame) {
  rte_mbuf* packet = pool_ != nullptr ? make_packet(frame, pool_) : nullptr;
  if (packet != nullptr && rte_ring_enqueue(to_gateway_.get(), packet) != 0)
    rte_pktmbuf_free(packet);
}

void EthernetPeers::send(Bytes ip_packet, uint16_t vlan, std::optional<MacAddress> to) {
  send(ip_packet[0] >> 4 == 6 ? EtherType::ipv6 : EtherType::ipv4, ip_packet, vlan, {{2, 1}},
       to.value_or(gateway_));
}

void EthernetPeers::send(EtherType type, Bytes payload, uint16_t vlan, const MacAddress& from,
                         const MacAddress& to) {
  Packet frame;
  add(frame, to.bytes);
  add(frame, from.bytes);
  if (vlan != 0) add(frame, bytes_of(std::array<Be16, 2>{uint16_t(EtherType::vlan), vlan}));
  add(frame, bytes_of(Be16(uint16_t(type))));
  add(frame, payload);
  frame.resize(std::max<size_t>(frame.size(), 60));
  send_frame(frame);
}

void EthernetPeers::serve(const std::function<void(Arrival)>& on_arrival) {
  while (rte_mbuf* packet = take(from_gateway_.get())) {
    Packet frame;
    for (const rte_mbuf* part = packet; part != nullptr; part = part->next) {
      add(frame, first_segment(part));
    }
    rte_pktmbuf_free(packet);
    const auto header = load<EthernetHeader>(frame.data());
    const bool tagged = EtherType{uint16_t{header.ether_type}} == EtherType::vlan;
    const uint16_t vlan = tagged ? uint16_t{load<Be16>(&frame[sizeof header])} : 0;
    const Bytes payload = Bytes(frame).subspan(sizeof header + (tagged ? 4 : 0));
    const EtherType type{uint16_t{load<Be16>(payload.data() - 2)}};
    if (answer(type, payload, vlan)) continue;
    on_arrival({header.destination, vlan, {payload.data(), payload.data() + length_of(payload)}});
  }
}

// Returns whether it was ARP or neighbour discovery.
bool EthernetPeers::answer(EtherType type, Bytes payload, uint16_t vlan) {
  std::array<uint8_t, NdPacket::largest_size> buffer{};
  const auto reply = [&](const IpAddress& station, const auto& message) {
    if (!stations.contains(station)) return;
    send(type, Bytes(buffer).first(message.write(buffer)), vlan, mac_of(station), gateway_);
  };
  if (type == EtherType::arp) {
    const auto asked = ArpPacket::parse(payload, LinkType::ethernet);
    if (asked && asked->operation == ArpPacket::Operation::request) {
      reply(asked->target_ip, ArpPacket{ArpPacket::Operation::reply, mac_of(asked->target_ip),
                                        asked->target_ip, asked->sender_link, asked->sender_ip});
    }
    return true;
  }
  if (type != EtherType::ipv6 || !is_neighbour_message(payload)) return false;
  const auto asked = NdPacket::parse(payload, LinkType::ethernet);
  if (asked && asked->type == NdPacket::Type::solicitation) {
    reply(asked->target, NdPacket{NdPacket::Type::advertisement, asked->target, asked->source,
                                  asked->target, mac_of(asked->target), false, true, true});
  }
  return true;
}

void EthernetPeers::discard_frames() {
  for (rte_ring* ring : {to_gateway_.get(), from_gateway_.get()}) {
    while (rte_mbuf* packet = take(ring)) rte_pktmbuf_free(packet);
  }
}

}  // namespace ipoib
