#include "protocol/wire/membership.hpp"

#include "protocol/wire/checksum.hpp"
#include "protocol/wire/icmp.hpp"

namespace ipoib {
namespace {

using Type = GroupRecord::Type;
using Buffer = std::vector<uint8_t>;

// Where IGMP and MLD differ.
struct Dialect {
  uint8_t protocol, query, old_report, leave, report;
  size_t address_size, group_offset;
  Duration time_unit;

  size_t old_size() const { return group_offset + address_size; }
};
constexpr Dialect igmp{ip_protocol::igmp, 0x11, 0x16, 0x17, 0x22, 4, 4, 100ms};
constexpr Dialect mld{ip_protocol::icmpv6, 130, 131, 132, 143, 16, 8, 1ms};
constexpr uint8_t igmp_v1_report = 0x12;
constexpr size_t report_header_size = 8;
constexpr size_t record_header_size = 4;
constexpr size_t query_tail_size = 4;
constexpr uint8_t robustness = 2;

const Dialect& dialect_of(const IpAddress& address) { return address.is_v4() ? igmp : mld; }

IpAddress link_group(Family family, uint8_t number) {
  if (family == Family::ipv4) return IpAddress::v4(0xe0000000 | number);
  return {{0xff, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, number}};
}

// Nothing for an IPv4-mapped IPv6 address.
std::optional<IpAddress> address_at(Bytes body, size_t at, const Dialect& dialect) {
  if (&dialect == &igmp) {
    const auto word = read_at<Be32>(body, at);
    return word ? std::optional(IpAddress::v4(*word)) : std::nullopt;
  }
  const auto address = read_at<IpAddress>(body, at);
  return address && !address->is_v4() ? address : std::nullopt;
}

// Large values are floating point: RFC 3376 section 4.1.1.
uint32_t decode_time(uint32_t code, unsigned mantissa_bits) {
  if (code >> (mantissa_bits + 3) == 0) return code;
  const uint32_t one = 1U << mantissa_bits;
  return (one | (code & (one - 1))) << ((code >> mantissa_bits & 7) + 3);
}

bool read_query(Bytes body, const Dialect& dialect, MembershipMessage& message) {
  const auto group = address_at(body, dialect.group_offset, dialect);
  const bool is_old = body.size() == dialect.old_size();
  if (!group || (!is_old && body.size() < dialect.old_size() + query_tail_size)) return false;
  const bool is_igmp = &dialect == &igmp;
  const uint32_t code = is_igmp ? uint32_t{body[1]} : uint32_t{load<Be16>(&body[4])};
  GroupQuery& query = message.query.emplace(GroupQuery{*group, code * dialect.time_unit});
  if (!is_old) {
    query.response_time = decode_time(code, is_igmp ? 4 : 12) * dialect.time_unit;
    query.interval = decode_time(body[dialect.old_size() + 1], 4) * 1s;
  } else if (is_igmp && code == 0) {
    message.version = 1;
    query = {IpAddress::any(Family::ipv4), 10s};
  } else {
    message.version = 2;
  }
  return true;
}

bool read_records(Bytes body, const Dialect& dialect, std::vector<GroupRecord>& records) {
  size_t at = report_header_size;
  for (unsigned left = load<Be16>(&body[6]); left > 0; --left) {
    const auto group = address_at(body, at + record_header_size, dialect);
    if (!group) return false;
    GroupRecord record{Type{body[at]}, *group};
    const size_t auxiliary_size = size_t{4} * body[at + 1];
    const unsigned sources = load<Be16>(&body[at + 2]);
    at += record_header_size + dialect.address_size;
    for (unsigned i = 0; i < sources; ++i, at += dialect.address_size) {
      const auto source = address_at(body, at, dialect);
      if (!source) return false;
      record.sources.push_back(*source);
    }
    at += auxiliary_size;
    if (record.type >= Type::is_include && record.type <= Type::block) {
      records.push_back(std::move(record));
    }
  }
  return at <= body.size();
}

void put(Buffer& buffer, Bytes bytes) {
  for (const uint8_t byte : bytes) buffer.push_back(byte);
}

Buffer query_body(const GroupQuery& query, const Dialect& dialect) {
  Buffer body(dialect.group_offset);
  body.at(0) = dialect.query;
  const auto code = uint16_t(query.response_time / dialect.time_unit);
  &dialect == &igmp ? store(&body.at(1), uint8_t(code)) : store(&body.at(4), Be16(code));
  put(body, query.group.wire_bytes());
  put(body, std::array<uint8_t, query_tail_size>{robustness, uint8_t(query.interval / 1s)});
  return body;
}

Buffer report_body(std::span<const GroupRecord> records, const Dialect& dialect) {
  Buffer body{dialect.report, 0, 0, 0, 0, 0};
  put(body, bytes_of(Be16(records.size())));
  for (const GroupRecord& record : records) {
    put(body, std::array<uint8_t, 2>{uint8_t(record.type)});
    put(body, bytes_of(Be16(record.sources.size())));
    put(body, record.group.wire_bytes());
    for (const IpAddress& source : record.sources) put(body, source.wire_bytes());
  }
  return body;
}

Buffer old_body(uint8_t type, const IpAddress& group) {
  Buffer body(dialect_of(group).group_offset);
  body.at(0) = type;
  put(body, group.wire_bytes());
  return body;
}

// With a router alert: RFC 2113 and RFC 2711.
Buffer packet_of(const IpAddress& source, const IpAddress& destination, Buffer body) {
  static constexpr std::array<uint8_t, 4> ipv4_alert{0x94, 4};
  static constexpr std::array<uint8_t, 8> ipv6_alert{ip_protocol::icmpv6, 0, 5, 2, 0, 0, 1, 0};
  const bool is_v4 = source.is_v4();
  const Bytes alert = is_v4 ? Bytes(ipv4_alert) : Bytes(ipv6_alert);
  store(&body.at(2), icmp_sum(source, destination, body).finish());
  Buffer packet(ip_header_size(source.family()));
  write_ip_header(packet, {.source = source,
                           .destination = destination,
                           .protocol = is_v4 ? ip_protocol::igmp : ip_protocol::hop_by_hop,
                           .hop_limit = 1,
                           .payload_length = uint16_t(alert.size() + body.size()),
                           .traffic_class = internetwork_control,
                           .dont_fragment = true});
  put(packet, alert);
  if (is_v4) {
    ++packet[0];
    store(&packet[offsetof(Ipv4Header, checksum)], Be16(0));
    store(&packet[offsetof(Ipv4Header, checksum)], Checksum().add(packet).finish());
  }
  put(packet, body);
  return packet;
}

}  // namespace

IpAddress all_hosts(Family family) noexcept { return link_group(family, 1); }
IpAddress all_routers(Family family) noexcept { return link_group(family, 2); }
IpAddress all_membership_routers(Family family) noexcept { return link_group(family, 22); }

bool is_membership_message(Bytes packet) noexcept {
  const auto transport = find_transport(packet);
  if (!transport || transport->is_fragment) return false;
  if (family_of(packet) == Family::ipv4) return transport->protocol == igmp.protocol;
  const uint8_t type = read_at<uint8_t>(packet, transport->offset).value_or(0);
  return transport->protocol == mld.protocol &&
         (type == mld.query || type == mld.old_report || type == mld.leave || type == mld.report);
}

std::optional<MembershipMessage> MembershipMessage::parse(Bytes packet) {
  if (!family_of(packet) || length_of(packet) > packet.size()) return std::nullopt;
  packet = packet.first(length_of(packet));
  if (!is_membership_message(packet)) return std::nullopt;
  MembershipMessage message{source_of(packet)};
  const IpAddress& source = message.source;
  const bool is_v4 = family_of(packet) == Family::ipv4;
  const Dialect& dialect = is_v4 ? igmp : mld;
  const Bytes body = packet.subspan(find_transport(packet).value_or(Transport{}).offset);
  if (hop_limit_of(packet) != 1 || source.is_v4() != is_v4 || body.size() < report_header_size ||
      !(is_v4 || source.is_link_local() || source.is_unspecified()) ||
      !icmp_sum(source, destination_of(packet), body).is_valid()) {
    return std::nullopt;
  }
  const uint8_t type = body[0];
  if (type == dialect.query) {
    if (!read_query(body, dialect, message)) return std::nullopt;
  } else if (type == dialect.report) {
    if (!read_records(body, dialect, message.records)) return std::nullopt;
  } else if (type == dialect.old_report || type == dialect.leave || type == igmp_v1_report) {
    const auto group = address_at(body, dialect.group_offset, dialect);
    if (!group) return std::nullopt;
    message.version = type == igmp_v1_report ? 1 : 2;
    message.records.push_back(
        {type == dialect.leave ? Type::to_include : Type::is_exclude, *group});
  }
  return message;
}

std::vector<uint8_t> MembershipMessage::write() const {
  const Dialect& dialect = dialect_of(source);
  const Family family = source.family();
  if (query) {
    const IpAddress to = query->group.is_unspecified() ? all_hosts(family) : query->group;
    return packet_of(source, to, query_body(*query, dialect));
  }
  if (version == 3) {
    return packet_of(source, all_membership_routers(family), report_body(records, dialect));
  }
  const GroupRecord& record = records.at(0);
  if (record.type == Type::to_include && record.sources.empty()) {
    return packet_of(source, all_routers(family), old_body(dialect.leave, record.group));
  }
  return packet_of(source, record.group,
                   old_body(version == 1 ? igmp_v1_report : dialect.old_report, record.group));
}

}  // namespace ipoib
