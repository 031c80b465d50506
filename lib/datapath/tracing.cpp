// The way that packets take while a trace or a capture is running.
#include "datapath/forwarder.hpp"

namespace ipoib {

void Forwarder::route_tapped(PacketBurst& burst, bool from_host) noexcept {
  PacketBurst others;
  const auto route_others = [&] {
    if (others.count != 0) from_host ? route_from_host(others) : route_from_link(others);
    others.count = 0;
  };
  for (size_t i = 0; i < burst.count; ++i) {
    TraceRecord* trace = tap_->follow(burst.mbuf(i), from_host);
    if (trace == nullptr) {
      others.add(burst.at(i));
      continue;
    }
    route_others();
    follow(burst.mbufs[i], from_host, *trace);
    tap_->arrived();
  }
  route_others();
}

// It is sent alone, so that whichever drop count rises meanwhile is its own.
void Forwarder::follow(rte_mbuf* packet, bool from_host, TraceRecord& trace) noexcept {
  trace = {.in = InterfaceId(packet->port),
           .from_host = from_host,
           .kind = packet->packet_type,
           .length = packet->pkt_len};
  std::memcpy(trace.head.data(), data_of(packet),
              std::min<size_t>(packet->data_len, trace.head.size()));
  egress_.flush();
  std::array<uint64_t, drop_reason_count> before;
  for (size_t i = 0; i < before.size(); ++i) before[i] = drops_[Drop(i)];

  outcome_.trace = &trace;
  received_[from_host ? host_exit(packet->port) : link_exit(packet->port)].add(1, packet->pkt_len);
  if (from_host) {
    receive_from_host(packet);
  } else if (apply_before_routing(alone(packet)); alone_.count != 0) {
    receive(packet);
  }
  egress_.flush();
  const bool is_told = std::ranges::count(trace.taken(), Step::Kind::dropped, &Step::kind) != 0;
  for (size_t i = 0; i < before.size() && !is_told; ++i) {
    if (drops_[Drop(i)] != before[i]) note({.kind = Step::Kind::dropped, .reason = Drop(i)});
  }
  outcome_.trace = nullptr;
}

}  // namespace ipoib
