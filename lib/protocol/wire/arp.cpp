#include "protocol/wire/arp.hpp"

#include <algorithm>

#include "protocol/wire/link_codec.hpp"

namespace ipoib {
namespace {

struct ArpHeader {
  Be16 hardware_type;
  Be16 protocol_type;
  uint8_t hardware_length;
  uint8_t protocol_length;
  Be16 operation;
};
static_assert(sizeof(ArpHeader) == 8);

constexpr uint16_t hardware_ethernet = 1;
constexpr uint16_t hardware_ieee802 = 6;
constexpr uint16_t hardware_infiniband = 32;

// After the header come the sender's two addresses, then the target's.
constexpr size_t party_size(LinkType link) { return link_address_size(link) + sizeof(Be32); }
constexpr size_t packet_size(LinkType link) { return sizeof(ArpHeader) + 2 * party_size(link); }

bool suits(const ArpHeader& header, LinkType link) {
  const uint16_t hardware = header.hardware_type;
  const bool hardware_suits = link == LinkType::infiniband
                                  ? hardware == hardware_infiniband
                                  : hardware == hardware_ethernet || hardware == hardware_ieee802;
  return hardware_suits && header.hardware_length == link_address_size(link) &&
         header.protocol_type == uint16_t(EtherType::ipv4) && header.protocol_length == 4;
}

}  // namespace

std::optional<ArpPacket> ArpPacket::parse(Bytes bytes, LinkType link) noexcept {
  if (bytes.size() < packet_size(link)) return std::nullopt;
  const auto header = load<ArpHeader>(bytes.data());
  const uint16_t code = header.operation;
  const bool is_known = code == uint16_t(Operation::request) || code == uint16_t(Operation::reply);
  if (!is_known || !suits(header, link)) return std::nullopt;

  const size_t link_size = link_address_size(link);
  const uint8_t* sender = bytes.data() + sizeof header;
  const uint8_t* target = sender + party_size(link);
  ArpPacket packet{.operation = Operation(code),
                   .sender_link = load_link_address(sender, link),
                   .sender_ip = IpAddress::v4(load<Be32>(sender + link_size)),
                   .target_ip = IpAddress::v4(load<Be32>(target + link_size))};
  if (std::any_of(target, target + link_size, [](uint8_t byte) { return byte != 0; })) {
    packet.target_link = std::optional(load_link_address(target, link));
  }
  return packet;
}

size_t ArpPacket::write(MutableBytes out) const noexcept {
  const LinkType link = link_type_of(sender_link);
  const size_t size = packet_size(link);
  if (out.size() < size || (target_link && link_type_of(*target_link) != link)) return 0;

  const size_t link_size = link_address_size(link);
  uint8_t* sender = out.data() + sizeof(ArpHeader);
  uint8_t* target = sender + party_size(link);
  store(out.data(),
        ArpHeader{link == LinkType::ethernet ? hardware_ethernet : hardware_infiniband,
                  uint16_t(EtherType::ipv4), uint8_t(link_size), 4, uint16_t(operation)});
  store_link_address(sender, sender_link);
  store(sender + link_size, Be32(sender_ip.to_v4()));
  std::fill_n(target, link_size, 0);
  if (target_link) store_link_address(target, *target_link);
  store(target + link_size, Be32(target_ip.to_v4()));
  return size;
}

}  // namespace ipoib
