// The way that packets take while an application's stage, a capture or a trace is in place.
#include "datapath/forwarder.hpp"
#include "port/buffers.hpp"
#include "wire/nd.hpp"

namespace ipoib {

void Forwarder::detour(Burst packets, bool from_host) noexcept {
  const auto as_usual = [&](Burst some) {
    from_host ? route_from_host(some) : route_from_link(apply_stage(some));
  };
  size_t done = 0;
  for (size_t i = 0; i < packets.size() && observer_ != nullptr; ++i) {
    if (!from_host) observer_->see(packets[i]->port, Observer::Direction::in, packets[i]);
    Journey* journey = observer_->follow(packets[i], from_host);
    if (journey == nullptr) continue;
    as_usual(packets.subspan(done, i - done));
    follow(packets[i], from_host, *journey);
    observer_->arrived();
    done = i + 1;
  }
  as_usual(packets.subspan(done));
}

Burst Forwarder::apply_stage(Burst packets) noexcept {
  if (stage_ == nullptr) return packets;
  std::array<rte_mbuf*, burst_size> shown;
  size_t count = 0;
  for (rte_mbuf* packet : packets) {
    if (views_[packet->port].routes == nullptr || !is_valid_ip(packet)) continue;
    if ((packet->packet_type & kind_protocol_mask) == kind_ipv4 ||
        !is_neighbour_message(first_segment(packet))) {
      shown[count++] = packet;
    }
  }
  if (count == 0) return packets;
  const uint32_t unwanted = stage_->process(egress_.worker(), {shown.data(), count});
  if (unwanted == 0) {
    note({.kind = Step::Kind::stage});
    return packets;
  }

  size_t kept = 0;
  size_t next_shown = 0;
  for (rte_mbuf* packet : packets) {
    const bool was_shown = next_shown < count && shown[next_shown] == packet;
    if (was_shown && (unwanted >> next_shown++ & 1) != 0) {
      count_received(link_exit(packet->port), 1, packet->pkt_len);
      drops_.drop(packet, Drop::stage);
    } else {
      packets[kept++] = packet;
    }
  }
  return packets.first(kept);
}

// It is sent alone, so that whichever drop count rises meanwhile is its own.
void Forwarder::follow(rte_mbuf* packet, bool from_host, Journey& journey) noexcept {
  journey = {.in = InterfaceId(packet->port),
             .from_host = from_host,
             .kind = packet->packet_type,
             .length = packet->pkt_len};
  std::memcpy(journey.head.data(), data_of(packet),
              std::min<size_t>(packet->data_len, journey.head.size()));
  egress_.flush();
  std::array<uint64_t, drop_reason_count> before;
  for (size_t i = 0; i < before.size(); ++i) before[i] = drops_[Drop(i)];

  journey_ = &journey;
  if (from_host) {
    count_received(host_exit(packet->port), 1, packet->pkt_len);
    receive_from_host(packet);
  } else if (!apply_stage({&packet, 1}).empty()) {
    count_received(link_exit(packet->port), 1, packet->pkt_len);
    receive(packet);
  }
  egress_.flush();
  const bool is_told = std::ranges::count(journey.taken(), Step::Kind::dropped, &Step::kind) != 0;
  for (size_t i = 0; i < before.size() && !is_told; ++i) {
    if (drops_[Drop(i)] != before[i]) note({.kind = Step::Kind::dropped, .reason = Drop(i)});
  }
  journey_ = nullptr;
}

}  // namespace ipoib
