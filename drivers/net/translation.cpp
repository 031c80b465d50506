#include "net/translation.hpp"

#include "protocol/wire/arp.hpp"
#include "protocol/wire/link_codec.hpp"
#include "protocol/wire/nd.hpp"

namespace ipoib::net {
namespace {

using Message = std::vector<uint8_t>;

using nd_format::source_link_option;
using nd_format::target_link_option;

constexpr size_t target_offset = 8;

std::optional<Message> translate_arp(Bytes packet, LinkType from, const Translator& translator) {
  std::optional<ArpPacket> arp = ArpPacket::parse(packet, from);
  if (!arp || !is_unicast(arp->sender_link)) return std::nullopt;
  const std::optional<LinkAddress> sender = translator({arp->sender_link, arp->sender_ip, true});
  if (!sender) return std::nullopt;
  arp->sender_link = *sender;
  // Windows needs a request's target to be zero.
  const bool has_target = arp->operation == ArpPacket::Operation::reply && arp->target_link;
  arp->target_link = has_target ? translator({*arp->target_link, arp->target_ip}) : std::nullopt;
  Message out(ArpPacket::largest_size);
  out.resize(arp->write(out));
  return out;
}

// Nothing if one is cut short, or a link address is not of this link's kind.
std::optional<std::vector<Bytes>> split_options(Bytes bytes, LinkType link) {
  std::vector<Bytes> options;
  while (!bytes.empty()) {
    const Bytes option = nd_format::take_option(bytes);
    if (option.empty()) return std::nullopt;
    if ((option[0] == source_link_option || option[0] == target_link_option) &&
        (option.size() != nd_format::link_option_size(link) ||
         !is_unicast(load_link_address(option.last(link_address_size(link)).data(), link)))) {
      return std::nullopt;
    }
    options.push_back(option);
  }
  return options;
}

void append_link_option(Message& out, uint8_t type, const LinkAddress& address) {
  const LinkType link = link_type_of(address);
  const size_t start = out.size();
  out.resize(start + nd_format::link_option_size(link));
  out[start] = type;
  out[start + 1] = nd_format::link_option_size(link) / nd_format::option_unit;
  store_link_address(&out[out.size() - link_address_size(link)], address);
}

std::optional<Message> translate_discovery(Bytes packet, LinkType from,
                                           const Translator& translator) {
  const std::optional<Discovery> type = discovery_type(packet);
  // A new checksum must not make a damaged message look sound.
  const std::optional<Bytes> checked = discovery_options(packet);
  if (!type || !checked) return std::nullopt;
  const auto ip = load<Ipv6Header>(packet.data());
  const Bytes body = packet.subspan(sizeof ip);
  const auto options = split_options(*checked, from);
  const bool has_target = *type >= Discovery::neighbour_solicitation;
  const IpAddress target = has_target ? load<IpAddress>(&body[target_offset]) : IpAddress{};
  if (!options || ip.source.is_v4() || target.is_v4()) return std::nullopt;

  const Bytes start = packet.first(sizeof ip + nd_format::fixed_size(*type));
  Message out(start.begin(), start.end());
  for (const Bytes option : *options) {
    const bool is_source = option[0] == source_link_option;
    if (!is_source && option[0] != target_link_option) {
      out.insert(out.end(), option.begin(), option.end());
      continue;
    }
    const Mention mention{load_link_address(option.last(link_address_size(from)).data(), from),
                          is_source ? ip.source : target,
                          is_source || *type == Discovery::neighbour_advertisement};
    if (const auto address = translator(mention)) append_link_option(out, option[0], *address);
  }
  finish_discovery(out);
  return out;
}

}  // namespace

std::optional<Message> translate(EtherType type, Bytes packet, LinkType from,
                                 const Translator& translator) {
  return type == EtherType::arp ? translate_arp(packet, from, translator)
                                : translate_discovery(packet, from, translator);
}

}  // namespace ipoib::net
