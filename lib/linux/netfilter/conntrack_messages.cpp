#include "linux/netfilter/conntrack_messages.hpp"

#include "linux/netfilter/nfnetlink.hpp"

// After <netinet/in.h>, which they would otherwise redefine.
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>
#include <linux/netfilter/nfnetlink_conntrack.h>

namespace ipoib::netfilter {
namespace {

std::optional<IpAddress> tuple_address(const kernel::Attributes& ip, uint16_t v4, uint16_t v6) {
  if (const auto number = ip.get<Be32>(v4)) return IpAddress::v4(*number);
  const auto address = ip.get<IpAddress>(v6);
  return address && !address->is_v4() ? address : std::nullopt;
}

std::optional<Tuple> parse_tuple(const kernel::Attributes& attributes) {
  const kernel::Attributes ip = attributes.nested(CTA_TUPLE_IP);
  const kernel::Attributes transport = attributes.nested(CTA_TUPLE_PROTO);
  const auto source = tuple_address(ip, CTA_IP_V4_SRC, CTA_IP_V6_SRC);
  const auto destination = tuple_address(ip, CTA_IP_V4_DST, CTA_IP_V6_DST);
  const auto source_port = transport.get<Be16>(CTA_PROTO_SRC_PORT);
  const auto destination_port = transport.get<Be16>(CTA_PROTO_DST_PORT);
  if (!source || !destination || !source_port || !destination_port) return std::nullopt;
  return Tuple{*source, *destination, *source_port, *destination_port,
               transport.get<uint8_t>(CTA_PROTO_NUM).value_or(0)};
}

}  // namespace

std::optional<DestroyedEntry> parse_destroyed(const kernel::Message& message) {
  if (message.type != message_type(NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_DELETE))
    return std::nullopt;
  const kernel::Attributes attributes = message.attributes<nfgenmsg>();
  const auto original = parse_tuple(attributes.nested(CTA_TUPLE_ORIG));
  const auto reply = parse_tuple(attributes.nested(CTA_TUPLE_REPLY));
  if (!original || !reply) return std::nullopt;
  const bool is_assured = (number_of(attributes, CTA_STATUS, IPS_ASSURED) & IPS_ASSURED) != 0;
  if (original->protocol != IPPROTO_UDP && (original->protocol != IPPROTO_TCP || !is_assured)) {
    return std::nullopt;
  }
  return DestroyedEntry{*original, *reply};
}

void put_tuple(kernel::Request& request, uint16_t type, const Tuple& tuple) {
  const bool is_ipv4 = tuple.source.is_v4();
  request.nest(type, [&] {
    request.nest(CTA_TUPLE_IP, [&] {
      request.put_bytes(is_ipv4 ? CTA_IP_V4_SRC : CTA_IP_V6_SRC, tuple.source.wire_bytes());
      request.put_bytes(is_ipv4 ? CTA_IP_V4_DST : CTA_IP_V6_DST, tuple.destination.wire_bytes());
    });
    request.nest(CTA_TUPLE_PROTO, [&] {
      request.put<uint8_t>(CTA_PROTO_NUM, tuple.protocol);
      request.put<Be16>(CTA_PROTO_SRC_PORT, tuple.source_port);
      request.put<Be16>(CTA_PROTO_DST_PORT, tuple.destination_port);
    });
  });
}

kernel::Request liberal_request(const Tuple& tuple, uint16_t zone) {
  // With the last ACK forgotten, an RST is valid however far the flow has gone unseen, and the
  // entry keeps its long timeout.
  constexpr nf_ct_tcp_flags liberal{.flags = IP_CT_TCP_FLAG_BE_LIBERAL,
                                    .mask = IP_CT_TCP_FLAG_BE_LIBERAL |
                                            IP_CT_TCP_FLAG_DATA_UNACKNOWLEDGED |
                                            IP_CT_TCP_FLAG_MAXACK_SET};
  const bool is_ipv4 = tuple.source.is_v4();
  kernel::Request request =
      make_request(NFNL_SUBSYS_CTNETLINK, IPCTNL_MSG_CT_NEW, is_ipv4 ? NFPROTO_IPV4 : NFPROTO_IPV6);
  request.header().nlmsg_flags |= NLM_F_ACK;
  put_tuple(request, CTA_TUPLE_ORIG, tuple);
  // A kernel without zones refuses the attribute.
  if (zone != 0) request.put<Be16>(CTA_ZONE, zone);
  request.nest(CTA_PROTOINFO, [&] {
    request.nest(CTA_PROTOINFO_TCP, [&] {
      request.put(CTA_PROTOINFO_TCP_FLAGS_ORIGINAL, liberal);
      request.put(CTA_PROTOINFO_TCP_FLAGS_REPLY, liberal);
    });
  });
  return request;
}

}  // namespace ipoib::netfilter
