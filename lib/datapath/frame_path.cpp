#include "datapath/frame_path.hpp"

#include <algorithm>
#include <cstring>

#include "datapath/destination.hpp"
#include "datapath/reverse_path.hpp"
#include "datapath/validation.hpp"
#include "protocol/wire/nd.hpp"

namespace ipoib {
namespace {

// No device has it, so Linux gives such a frame to packet sockets alone.
constexpr MacAddress unclaimed_mac{{0x02, 0, 0, 0, 0, 0x02}};

EthernetHeader header_of(const rte_mbuf* frame) noexcept {
  return load<EthernetHeader>(data_of(frame));
}

void strip_to(rte_mbuf* frame, const FramePayload& payload) noexcept {
  const bool is_multicast = header_of(frame).destination.is_multicast();
  frame->packet_type = kind_of(payload.type) | (is_multicast ? uint32_t{kind_link_multicast} : 0);
  rte_pktmbuf_adj(frame, payload.offset);
}

bool is_neighbour_frame(const rte_mbuf* frame, const FramePayload& payload) noexcept {
  const Bytes bytes = first_segment(frame).subspan(payload.offset);
  return payload.type == EtherType::arp ||
         (payload.type == EtherType::ipv6 && family_of(bytes) == Family::ipv6 &&
          is_neighbour_message(bytes));
}

}  // namespace

void FramePath::take_from_link(PacketBurst& burst, Traffic* received) noexcept {
  const PacketMask frames = frames_of(burst);
  const bool awaits_dhcp = tables_.dhcp_clients.are_waiting(now());
  PacketMask kept = burst.all();
  for (const size_t i : Indices{awaits_dhcp ? burst.all() : frames}) {
    const InterfaceId in = burst.ins[i];
    const uint32_t length = burst.lengths[i];
    const bool was_frame = (frames & only_packet(i)) != 0;
    bool is_taken = was_frame && receive(burst.mbufs[i]);
    if (was_frame && !is_taken) burst.set(i, burst.mbufs[i]);
    if (!is_taken && awaits_dhcp && (burst.kinds[i] & kind_protocol_mask) == kind_ipv4 &&
        tables_.dhcp_clients.is_answer(in, burst.first_segment(i))) {
      is_taken = deliver_dhcp_answer(burst.mbuf(i));
    }
    if (!is_taken) continue;
    received[link_exit(in)].add(1, length);
    kept ^= only_packet(i);
  }
  if (kept != burst.all()) burst.keep(kept);
}

void FramePath::take_from_host(PacketBurst& burst, Traffic* received) noexcept {
  const PacketMask frames = frames_of(burst);
  for (const size_t i : Indices{frames}) {
    received[host_exit(burst.ins[i])].add(1, burst.lengths[i]);
    transmit(burst.mbufs[i]);
  }
  burst.keep(burst.all() ^ frames);
}

// False if it has made it a packet for the forwarder.
bool FramePath::receive(rte_mbuf* frame) noexcept {
  const auto refuse = [&](Drop reason) {
    drops_.drop(frame, reason);
    return true;
  };
  if (views_[frame->port].routes == nullptr) return refuse(Drop::interface_down);
  const auto payload = FramePayload::find(first_segment(frame));
  // Linux would take a priority tag off, and so see what we have not as the interface's own.
  if (!payload || payload->has_priority_tag) return refuse(Drop::unknown_vlan);

  const FrameView& view = frame_views_[frame->port];
  const MacAddress to = header_of(frame).destination;
  const uint32_t kind = kind_of(payload->type);
  bool is_for_engine = false;
  if (kind != kind_frame && !payload->is_tagged()) {
    if (to != view.mac && !to.is_multicast()) {
      is_for_engine = view.has_virtual_mac(to) && is_engine_transit(frame, kind);
    } else if (is_neighbour_frame(frame, *payload)) {
      copy_to_host(frame, payload->type);
      is_for_engine = true;
    } else {
      is_for_engine = !view.is_bridged;
    }
  }
  is_for_engine ? strip_to(frame, *payload) : deliver(frame, *payload);
  return !is_for_engine;
}

FibEntry FramePath::route(const rte_mbuf* packet, Bytes bytes) const noexcept {
  const IpAddress destination = destination_of(bytes);
  if (!destination.is_unicast() || destination.is_link_local()) return {FibEntry::Kind::local};
  return routes_.transit(packet->port, bytes).target;
}

// With a plan, Linux must see it arrive on the macvlan, which its rules may name.
bool FramePath::is_engine_transit(const rte_mbuf* frame, uint32_t kind) const noexcept {
  const Bytes bytes = first_segment(frame).subspan(sizeof(EthernetHeader));
  if (kind == kind_arp || !family_of(bytes) || detour_.plan() != nullptr) return false;
  const FibEntry::Kind way = route(frame, bytes).kind();
  return way == FibEntry::Kind::neighbour || way == FibEntry::Kind::on_link ||
         way == FibEntry::Kind::multipath;
}

// Rules do not see ARP and ND, but Linux would forward ND that is addressed elsewhere.
bool FramePath::stays_on_link(const rte_mbuf* frame, const FramePayload& payload) const noexcept {
  if (payload.type == EtherType::arp) return true;
  const FibEntry target = route(frame, first_segment(frame).subspan(payload.offset));
  return target.kind() == FibEntry::Kind::local ||
         (target.kind() == FibEntry::Kind::on_link && target.index() == frame->port);
}

// Stacked devices do their own ARP and ND.
void FramePath::copy_to_host(const rte_mbuf* frame, EtherType type) noexcept {
  rte_mbuf* const copy = rte_pktmbuf_copy(frame, frame->pool, 0, UINT32_MAX);
  if (copy == nullptr) return drops_.count_on(frame->port, Drop::no_buffer);
  deliver(copy, {.type = type});
}

void FramePath::deliver(rte_mbuf* frame, const FramePayload& payload) noexcept {
  if (!views_[frame->port].has_host) return drops_.drop(frame, Drop::no_host_interface);
  if (kind_of(payload.type) == kind_frame ||
      (is_neighbour_frame(frame, payload) && stays_on_link(frame, payload))) {
    if (!policer_.admits_frame(frame, payload.type)) return drops_.drop(frame, Drop::host_flood);
  } else if (const auto refusal = admit_ip(frame, payload)) {
    return drops_.drop(frame, *refusal);
  }
  egress_.push(host_exit(frame->port), frame, NextHop{});
}

// Unless it is refused, it is a frame again afterwards.
std::optional<Drop> FramePath::admit_ip(rte_mbuf* frame, const FramePayload& payload) noexcept {
  std::array<uint8_t, FramePayload::largest_offset> header;
  std::memcpy(header.data(), data_of(frame), payload.offset);
  uint8_t* const source = &header[offsetof(EthernetHeader, source)];
  strip_to(frame, payload);
  if (const auto fault = validate_ip(frame)) return fault;
  std::optional<Exit> judged;
  if (const auto refusal = judge(frame, judged)) return refusal;

  // With a cookie it is judged again if Linux changes its way. A sender must not bring its own.
  const FrameView& view = frame_views_[frame->port];
  const bool is_routable = !has_flag(frame, kind_link_multicast);
  if (detour_.plan() != nullptr &&
      ((is_routable && view.shares_vrf && !view.is_bridged) ||
       std::ranges::equal(Cookie::prefix, Bytes(source, Cookie::prefix.size())))) {
    if (const auto refusal = detour_.admit(frame, DetourReason::other_interface, judged)) {
      return refusal;
    }
    store(source, load<MacAddress>(source_mac_of(frame)));
  } else if (judged == host_exit(frame->port)) {
    if (!policer_.admits_to_host(frame)) return Drop::host_flood;
  } else if (!policer_.admits_detour(frame->port, Policer::Lane::new_flows)) {
    return Drop::detour_flood;
  }
  rte_pktmbuf_prepend(frame, payload.offset);
  std::memcpy(data_of(frame), header.data(), payload.offset);
  frame->packet_type = kind_frame | (frame->packet_type & kind_vital);
  return std::nullopt;
}

// By where the routes of its interface lead.
std::optional<Drop> FramePath::judge(rte_mbuf* packet, std::optional<Exit>& judged) noexcept {
  const auto in = InterfaceId(packet->port);
  const Bytes bytes = first_segment(packet);
  const IpAddress source = source_of(bytes);
  if (features_.is_strict(in) && frame_views_[in].shares_vrf && source.is_unicast() &&
      !source.is_link_local()) {
    // The way back may also be by the stacked device, which is no link of the engine's.
    const FibEntry way_back = views_[in].routes->lookup(source);
    if (way_back.kind() != FibEntry::Kind::kernel && !leads_to(tables_, views_, way_back, in)) {
      return Drop::reverse_path;
    }
  }
  const FibEntry target = route(packet, bytes);
  if (target.kind() == FibEntry::Kind::detour) return detour_.refusal_everywhere(packet);
  const std::optional<Destination> to = next_hop(tables_, packet, target);
  if (to && views_[in].isolated[to->interface]) return Drop::partition_isolation;
  judged = to ? link_exit(to->interface) : host_exit(in);
  return features_.refusal(packet, *judged);
}

// Linux shows a client's packet socket what it then forwards or drops. False if the host has the
// address, and so gets the packet anyway.
bool FramePath::deliver_dhcp_answer(rte_mbuf* packet) noexcept {
  const InterfaceView& view = views_[packet->port];
  if (view.routes == nullptr || !view.has_host) return false;
  const bool is_broadcast = has_flag(packet, kind_link_multicast);
  if (!is_broadcast && route(packet, first_segment(packet)).kind() == FibEntry::Kind::local) {
    return false;
  }
  const Exit exit = host_exit(packet->port);
  std::optional<Drop> refusal = validate_ip(packet);
  if (!refusal) refusal = features_.refusal(packet, exit);
  if (!refusal && !policer_.admits_to_host(packet)) refusal = Drop::host_flood;
  if (refusal) {
    drops_.drop(packet, *refusal);
    return true;
  }
  if (!is_broadcast) {
    // The rules have accepted it for the host, so Linux must not forward it.
    rte_pktmbuf_prepend(packet, sizeof(EthernetHeader));
    store(data_of(packet), EthernetHeader{unclaimed_mac, unclaimed_mac, uint16_t(EtherType::ipv4)});
    packet->packet_type = kind_frame;
  }
  egress_.push(exit, packet, NextHop{});
  return true;
}

void FramePath::transmit(rte_mbuf* frame) noexcept {
  const auto out = InterfaceId(frame->port);
  if (views_[out].routes == nullptr) return drops_.drop(frame, Drop::interface_down);
  const Bytes bytes = first_segment(frame);
  const auto payload = FramePayload::find(bytes);
  if (payload && payload->type == EtherType::ipv4 && !payload->is_tagged()) {
    tables_.dhcp_clients.note(out, bytes.subspan(payload->offset), now());
  }
  // Our nftables table stamps what leaves by a VLAN too.
  if (Cookie::read(header_of(frame).source)) {
    store(data_of(frame) + offsetof(EthernetHeader, source), frame_views_[out].mac);
  }
  egress_.push(link_exit(out), frame, NextHop{});
}

}  // namespace ipoib
