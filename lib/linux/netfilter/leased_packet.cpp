#include "linux/netfilter/leased_packet.hpp"

#include <netinet/in.h>

#include <linux/if_ether.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/xt_conntrack.h>

namespace ipoib::netfilter {
namespace {

using Field = RegisterByte::Field;

RegisterByte fixed_byte(uint8_t value) { return {value, 0, 0, Field::other}; }

RegisterByte flow_byte(Field field = Field::other, uint64_t index = 0) {
  return {0, 0xff, 0, field, uint8_t(index)};
}

RegisterByte packet_byte(const char* why, uint8_t varying = 0xff, uint8_t value = 0) {
  return {value, varying, varying, Field::other, 0, why};
}

RegisterByte protocol_byte(const LeasedPacket& packet) {
  if (!packet.flows) return flow_byte();
  return fixed_byte(packet.flows == FlowClass::tcp ? IPPROTO_TCP : IPPROTO_UDP);
}

RegisterByte ether_type_byte(const LeasedPacket& packet, uint64_t index) {
  const Be16 type = packet.family == Family::ipv4 ? ETH_P_IP : ETH_P_IPV6;
  return fixed_byte(index < sizeof type ? bytes_of(type)[index] : 0);
}

RegisterByte ipv4_byte(const LeasedPacket& packet, uint64_t at) {
  constexpr const char* other_field = "tests the ID, the flags or the checksum of IP";
  if (at == 0) return fixed_byte(0x45);
  if (at == 1) return packet_byte(reason::dscp);
  if (at < 4) return packet_byte(reason::length);
  if (at == 6) return packet_byte(other_field, 0xc0);  // no fragment
  if (at == 7) return fixed_byte(0);
  if (at == 8) return packet_byte(reason::ttl);
  if (at == 9) return protocol_byte(packet);
  if (at < 12) return packet_byte(other_field);
  if (at < 16) return flow_byte(Field::source, at - 12);
  return at < 20 ? flow_byte(Field::destination, at - 16) : packet_byte(reason::payload);
}

RegisterByte ipv6_byte(const LeasedPacket& packet, uint64_t at) {
  if (at == 0) return packet_byte(reason::dscp, 0x0f, 0x60);
  if (at < 4) return packet_byte(reason::dscp);
  if (at < 6) return packet_byte(reason::length);
  if (at == 6) return protocol_byte(packet);
  if (at == 7) return packet_byte(reason::ttl);
  if (at < 24) return flow_byte(Field::source, at - 8);
  return at < 40 ? flow_byte(Field::destination, at - 24) : packet_byte(reason::payload);
}

RegisterByte transport_byte(const LeasedPacket& packet, uint64_t at) {
  constexpr uint8_t ack = 0x10;
  constexpr uint8_t psh_urg_ece_cwr = 0xe8;
  if (at < 2) return flow_byte(Field::source_port, at);
  if (at < 4) return flow_byte(Field::destination_port, at - 2);
  if (packet.flows != FlowClass::tcp) {
    return packet_byte(at < 6 ? reason::length : reason::payload);
  }
  if (at == 13) return packet_byte("tests TCP flags that vary in a flow", psh_urg_ece_cwr, ack);
  return packet_byte(at < 20 ? "tests a TCP field that varies in a flow" : reason::payload);
}

// Of a word in host order.
RegisterByte conntrack_byte(uint32_t value, uint32_t unknown, uint32_t varying, uint8_t index) {
  if (index >= sizeof value) return fixed_byte(0);
  return {bytes_of(value)[index],
          bytes_of(unknown)[index],
          bytes_of(varying)[index],
          Field::ct_state,
          index,
          "tests whether UDP is assured"};
}

bool is_replied(const LeasedPacket& packet) {
  return packet.flows == FlowClass::tcp || packet.flows == FlowClass::replied_udp;
}

RegisterByte state_byte(const LeasedPacket& packet, uint32_t per_flow_bits, uint8_t index) {
  if (!packet.is_tracked) return conntrack_byte(0, ~0U, 0, index);
  const unsigned state = is_replied(packet) ? IP_CT_ESTABLISHED : IP_CT_NEW;
  return conntrack_byte(NF_CT_STATE_BIT(state), per_flow_bits, 0, index);
}

RegisterByte status_byte(const LeasedPacket& packet, uint8_t index) {
  const uint32_t varying = packet.flows == FlowClass::replied_udp ? IPS_ASSURED : 0;
  if (!packet.is_tracked || !packet.flows) return conntrack_byte(0, ~0U, varying, index);
  uint32_t value = IPS_CONFIRMED;
  if (is_replied(packet)) value |= IPS_SEEN_REPLY;
  if (packet.flows == FlowClass::tcp) value |= IPS_ASSURED;
  const uint32_t known = IPS_CONFIRMED | IPS_SEEN_REPLY | IPS_ASSURED;
  return conntrack_byte(value, ~known | varying, varying, index);
}

}  // namespace

RegisterByte LeasedPacket::byte_of(const Load& load, uint8_t index) const {
  constexpr uint64_t type_offset = 2 * ETH_ALEN;
  const uint64_t at = uint64_t{load.offset} + index;
  const bool is_ipv4 = family == Family::ipv4;
  switch (load.source) {
    case Load::Source::zero: return fixed_byte(0);
    case Load::Source::link_header:
      if (at < type_offset || at >= ETH_HLEN) return packet_byte(reason::link_header);
      return ether_type_byte(*this, at - type_offset);
    case Load::Source::network_header: return is_ipv4 ? ipv4_byte(*this, at) : ipv6_byte(*this, at);
    case Load::Source::transport_header: return transport_byte(*this, at);
    case Load::Source::ether_type: return ether_type_byte(*this, index);
    case Load::Source::family:
      return is_netdev ? flow_byte() : fixed_byte(is_ipv4 ? NFPROTO_IPV4 : NFPROTO_IPV6);
    case Load::Source::protocol: return protocol_byte(*this);
    case Load::Source::ct_state: return state_byte(*this, 0, index);
    case Load::Source::xt_state:
      return state_byte(*this, XT_CONNTRACK_STATE_SNAT | XT_CONNTRACK_STATE_DNAT, index);
    case Load::Source::ct_status: return status_byte(*this, index);
    case Load::Source::per_flow:
    case Load::Source::ct_mark:
    case Load::Source::ct_other: break;
  }
  return flow_byte();
}

}  // namespace ipoib::netfilter
