#include "control/link/injector.hpp"

namespace ipoib {

void Injector::inject(size_t worker, const Injection& injection) {
  if (!workers_.inject(workers_.stand_in_for(worker), injection)) {
    drops_.drop(injection.packet, Drop::control_queue_full);
  }
}

void Injector::send(size_t worker, InterfaceId interface, EtherType type, Bytes payload,
                    NextHop hop) {
  rte_mbuf* packet = make_packet(payload, pools_.for_control_frame());
  if (packet == nullptr) return drops_.count_on(interface, Drop::no_buffer);
  packet->port = interface;
  packet->packet_type = kind_of(type);
  Policer::expect_answer(tables_, interface, type, payload);
  ++frames_sent_;
  inject(worker, {packet, hop, interface});
}

void Injector::originate(InterfaceId interface, Bytes ip_packet, Injection::Action action) {
  // Not from the reserve pool: this packet may be held for ARP, which needs those buffers.
  rte_mbuf* packet = make_packet(ip_packet, pools_.general(0));
  if (packet == nullptr) return drops_.count_on(interface, Drop::no_buffer);
  ++frames_sent_;
  packet->port = interface;
  packet->packet_type = (ip_packet[0] >> 4 == 4 ? kind_ipv4 : kind_ipv6) | kind_originated;
  inject(0, {packet, {}, interface, action});
}

}  // namespace ipoib
