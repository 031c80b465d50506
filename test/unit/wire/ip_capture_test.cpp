#include <fmt/format.h>
#include <gtest/gtest.h>

#include "packets.hpp"
#include "protocol/wire/arp.hpp"
#include "protocol/wire/checksum.hpp"
#include "protocol/wire/icmp.hpp"
#include "protocol/wire/nd.hpp"
#include "protocol/wire/tcp.hpp"
#include "support/captures.hpp"

namespace ipoib::test {
namespace {

using Fields = std::map<std::string, std::string>;
using Counts = std::map<std::string, int>;

std::vector<std::string> compared_fields() {
  return {"arp.opcode",
          "arp.src.hw",
          "arp.dst.hw",
          "arp.src.proto_ipv4",
          "arp.dst.proto_ipv4",
          "ip.src",
          "ip.dst",
          "ip.len",
          "ip.proto",
          "ip.ttl",
          "ipv6.src",
          "ipv6.dst",
          "ipv6.plen",
          "ipv6.nxt",
          "ipv6.hlim",
          "udp.srcport",
          "udp.dstport",
          "tcp.srcport",
          "tcp.dstport",
          "tcp.hdr_len",
          "icmp.type",
          "icmp.ident",
          "icmp.seq",
          "icmpv6.type",
          "icmpv6.echo.identifier",
          "icmpv6.echo.sequence_number",
          "icmpv6.nd.ns.target_address",
          "icmpv6.nd.na.target_address",
          "icmpv6.opt.linkaddr",
          "icmpv6.nd.na.flag.r",
          "icmpv6.nd.na.flag.s",
          "icmpv6.nd.na.flag.o"};
}

std::string digits_of(const std::optional<LinkAddress>& link) {
  std::string text = to_string(link.value_or(IpoibAddress{}));
  std::erase(text, ':');
  return text;
}

// Each reader also checks that writing what it read gives the captured bytes back.
void read_arp(Bytes bytes, Fields& ours) {
  const ArpPacket arp = ArpPacket::parse(bytes, LinkType::infiniband).value();
  ours["arp.opcode"] = std::to_string(int(arp.operation));
  ours["arp.src.hw"] = digits_of(arp.sender_link);
  ours["arp.dst.hw"] = digits_of(arp.target_link);
  ours["arp.src.proto_ipv4"] = to_string(arp.sender_ip);
  ours["arp.dst.proto_ipv4"] = to_string(arp.target_ip);
  EXPECT_TRUE(std::ranges::equal(written(arp), bytes.first(56)));
}

void read_nd(Bytes packet, Fields& ours) {
  const NdPacket nd = NdPacket::parse(packet, LinkType::infiniband).value();
  ours["icmpv6.type"] = std::to_string(int(nd.type));
  ours["icmpv6.opt.linkaddr"] = "0000" + digits_of(nd.link_address);
  if (nd.type == NdPacket::Type::solicitation) {
    ours["icmpv6.nd.ns.target_address"] = to_string(nd.target);
    EXPECT_EQ(nd.destination, solicited_node(nd.target));
  } else {
    ours["icmpv6.nd.na.target_address"] = to_string(nd.target);
    ours["icmpv6.nd.na.flag.r"] = fmt::format("{:d}", nd.router);
    ours["icmpv6.nd.na.flag.s"] = fmt::format("{:d}", nd.solicited);
    ours["icmpv6.nd.na.flag.o"] = fmt::format("{:d}", nd.overrides);
  }
  EXPECT_TRUE(std::ranges::equal(written(nd), packet));
}

void read_echo(Bytes packet, Fields& ours) {
  const Echo echo = Echo::parse(packet).value();
  if (echo.source.is_v4()) {
    ours["icmp.type"] = echo.is_reply ? "0" : "8";
    ours["icmp.ident"] = std::to_string(echo.identifier);
    ours["icmp.seq"] = std::to_string(echo.sequence);
  } else {
    ours["icmpv6.type"] = echo.is_reply ? "129" : "128";
    ours["icmpv6.echo.identifier"] = fmt::format("{:#06x}", echo.identifier);
    ours["icmpv6.echo.sequence_number"] = std::to_string(echo.sequence);
  }
  const size_t header = ip_header_size(echo.source.family());
  const Packet again = written(echo);
  EXPECT_TRUE(std::ranges::equal(Bytes(again).subspan(header), packet.subspan(header)));
}

void read_tcp(Bytes packet, const Transport& transport, Fields& ours) {
  const auto tcp = read_at<TcpHeader>(packet, transport.offset).value();
  ours["tcp.srcport"] = std::to_string(tcp.source_port);
  ours["tcp.dstport"] = std::to_string(tcp.destination_port);
  ours["tcp.hdr_len"] = std::to_string(tcp.size());
  Packet clamped(packet.begin(), packet.end());
  EXPECT_EQ(clamp_mss(clamped, 1500), (tcp.flags & TcpHeader::syn) != 0);
  EXPECT_EQ(plain_transport_checksum(clamped),
            plain_transport_checksum({packet.begin(), packet.end()}));
}

void read_ip_header(Bytes packet, const Transport& transport, Fields& ours) {
  const bool is_v4 = family_of(packet) == Family::ipv4;
  ours[is_v4 ? "ip.src" : "ipv6.src"] = to_string(source_of(packet));
  ours[is_v4 ? "ip.dst" : "ipv6.dst"] = to_string(destination_of(packet));
  ours[is_v4 ? "ip.proto" : "ipv6.nxt"] = std::to_string(transport.protocol);
  if (is_v4) {
    ours["ip.len"] = std::to_string(length_of(packet));
    ours["ip.ttl"] = std::to_string(load<Ipv4Header>(packet.data()).time_to_live);
    EXPECT_TRUE(Checksum().add(packet.first(transport.offset)).is_valid());
  } else {
    ours["ipv6.plen"] = std::to_string(length_of(packet) - sizeof(Ipv6Header));
    ours["ipv6.hlim"] = std::to_string(load<Ipv6Header>(packet.data()).hop_limit);
  }
}

// Returns the kind of packet.
std::string read_ipoib(Bytes frame, Fields& ours) {
  const EtherType type{uint16_t{read_at<IpoibHeader>(frame).value().ether_type}};
  const Bytes payload = frame.subspan(sizeof(IpoibHeader));
  if (type == EtherType::arp) {
    read_arp(payload, ours);
    return "arp";
  }
  EXPECT_EQ(type, ether_type_of(family_of(payload).value()));
  const Bytes packet = payload.first(std::min(payload.size(), length_of(payload)));
  const Transport transport = find_transport(packet).value();
  read_ip_header(packet, transport, ours);
  if (transport.protocol == ip_protocol::udp) {
    const auto udp = read_at<UdpHeader>(packet, transport.offset).value();
    ours["udp.srcport"] = std::to_string(udp.source_port);
    ours["udp.dstport"] = std::to_string(udp.destination_port);
    return "udp";
  }
  if (transport.protocol == ip_protocol::tcp) {
    read_tcp(packet, transport, ours);
    return "tcp";
  }
  if (type == EtherType::ipv6 && is_neighbour_message(packet)) {
    read_nd(packet, ours);
    return "nd";
  }
  read_echo(packet, ours);
  return "echo";
}

Counts compare_with_tshark(const std::string& file_name, size_t (*ipoib_offset)(Bytes)) {
  Counts counts;
  for (CapturedFrame& frame : read_capture(file_name, compared_fields())) {
    SCOPED_TRACE(frame.number);
    std::erase_if(frame.fields, [](const auto& field) { return field.second.empty(); });
    if (frame.fields.empty()) continue;
    Fields ours;
    ++counts[read_ipoib(Bytes(frame.bytes).subspan(ipoib_offset(frame.bytes)), ours)];
    EXPECT_EQ(ours, frame.fields);
  }
  return counts;
}

size_t after_transport_headers(Bytes wire) {
  constexpr size_t lrh_size = 8;
  constexpr size_t bth_size = 12;
  constexpr size_t deth_size = 8;
  constexpr uint8_t datagram_send = 100;
  const size_t bth = lrh_size + ((wire[1] & 3) == 3 ? grh_size : 0);
  return bth + bth_size + (wire[bth] == datagram_send ? deth_size : 0);
}

TEST(IpCaptures, WirePacketsReadAsInTshark) {
  if (const auto reason = why_no_captures()) GTEST_SKIP() << *reason;
  EXPECT_EQ(compare_with_tshark("infiniband.pcap", after_transport_headers),
            (Counts{{"arp", 2}, {"echo", 9}, {"nd", 2}, {"udp", 4}}));
}

TEST(IpCaptures, InterfacePacketsReadAsInTshark) {
  if (const auto reason = why_no_captures()) GTEST_SKIP() << *reason;
  EXPECT_EQ(compare_with_tshark("tcpdump-ipoib.pcap", [](Bytes) { return grh_size; }),
            (Counts{{"arp", 4}, {"echo", 6}, {"tcp", 20}}));
}

}  // namespace
}  // namespace ipoib::test
