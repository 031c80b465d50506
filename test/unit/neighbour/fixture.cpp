#include "fixture.hpp"

namespace ipoib::neighbour {
namespace {

Message message_of(const ArpPacket& arp) {
  const bool is_reply = arp.operation == ArpPacket::Operation::reply;
  EXPECT_EQ(arp.target_link.has_value(), is_reply);
  const Kind unasked = arp.sender_ip == arp.target_ip ? Kind::announcement : Kind::request;
  return {is_reply ? Kind::answer : unasked, arp.sender_ip, arp.target_ip, arp.sender_link};
}

Message message_of(const NdPacket& nd) {
  EXPECT_EQ(nd.link_address.has_value(), !nd.source.is_unspecified());
  if (nd.type == NdPacket::Type::solicitation) {
    return {Kind::request, nd.source, nd.target, nd.link_address};
  }
  EXPECT_TRUE(nd.overrides);
  if (nd.solicited) return {Kind::answer, nd.target, nd.destination, nd.link_address};
  return {Kind::announcement, nd.target, nd.target, nd.link_address};
}

}  // namespace

Interface::Interface(LinkType type, Family family, size_t workers, const Settings& settings)
    : link_type(type),
      own(ip(family == Family::ipv4 ? "10.0.0.1" : "2001:db8::1")),
      prefix_length(family == Family::ipv4 ? 8 : 64),
      resolver(type, *this, settings) {
  resolver.set_own_addresses(own_links(workers), now);
  resolver.add_address({own, prefix_length}, now);
  resolver.set_link(true, now);
  run(5s);
  sent.clear();
}

LinkAddress Interface::host_link(uint32_t number, uint32_t qpn) const {
  if (link_type == LinkType::infiniband) {
    return IpoibAddress{0, Qpn{qpn}, Gid::of(Guid{0x1000 + number})};
  }
  MacAddress mac{{2, uint8_t(qpn)}};
  store(&mac.bytes[2], Be32(number));
  return mac;
}

std::vector<LinkAddress> Interface::own_links(size_t workers, uint32_t first_qpn) const {
  if (link_type == LinkType::ethernet) return {MacAddress{{6, 0, 0, 0, 0, uint8_t(first_qpn)}}};
  std::vector<LinkAddress> links;
  links.reserve(workers);
  for (uint32_t worker = 0; worker < workers; ++worker) {
    links.emplace_back(IpoibAddress{0, Qpn{first_qpn + worker}, Gid::of(Guid{1})});
  }
  return links;
}

Receipt Interface::receive(const Message& message) {
  const auto& [kind, source, target, link] = message;
  if (source.is_v4()) {
    const auto operation =
        kind == Kind::answer ? ArpPacket::Operation::reply : ArpPacket::Operation::request;
    std::array<uint8_t, ArpPacket::largest_size> bytes{};
    ArpPacket{operation, link.value(), source, std::nullopt, target}.write(bytes);
    return resolver.on_arp(bytes, now);
  }
  if (kind == Kind::request) {
    return receive(
        NdPacket{NdPacket::Type::solicitation, source, solicited_node(target), target, link});
  }
  const bool is_answer = kind == Kind::answer;
  return receive(NdPacket{NdPacket::Type::advertisement, source, is_answer ? target : all_nodes,
                          source, link, false, is_answer, true});
}

Receipt Interface::receive(const NdPacket& packet) {
  std::array<uint8_t, NdPacket::largest_size> bytes{};
  packet.write(bytes);
  return resolver.on_nd(bytes, now);
}

void Interface::run(Duration time, const std::function<void(const Sent&)>& network) {
  for (const Instant end = now + time; now < end;) {
    now += 10ms;
    resolver.advance(now);
    while (network && !sent.empty()) {
      for (const Sent& frame : take_sent()) network(frame);
    }
  }
}

State Interface::state_of(const IpAddress& address) const {
  const std::vector<Neighbour> all = resolver.neighbours(now);
  return all.at(std::ranges::find(all, address, &Neighbour::ip) - all.begin()).state;
}

void Interface::transmit(const Frame& frame) {
  Sent record{.at = now, .worker = frame.worker, .is_solicitation = frame.is_solicitation};
  if (const auto* to = std::get_if<LinkAddress>(&frame.destination)) record.to = *to;
  Message& message = record;
  IpAddress group = IpAddress::limited_broadcast();
  if (frame.ether_type == EtherType::arp) {
    message = message_of(ArpPacket::parse(frame.payload, link_type).value());
  } else {
    const NdPacket nd = NdPacket::parse(frame.payload, link_type).value();
    message = message_of(nd);
    record.is_router = nd.router;
    group = nd.destination;
  }
  EXPECT_TRUE(record.to || std::get<IpAddress>(frame.destination) == group);
  sent.push_back(record);
}

void Interface::resolved(const IpAddress& address, const LinkAddress& link) {
  const auto [entry, is_new] = table.emplace(address, link);
  EXPECT_TRUE(is_new || entry->second != link) << "nothing has changed";
  entry->second = link;
}

void Interface::failed(const IpAddress& address) {
  EXPECT_FALSE(table.contains(address));
  failures.push_back(address);
  if (on_failure) on_failure();
}

}  // namespace ipoib::neighbour
