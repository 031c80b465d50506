#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/time.hpp"
#include "protocol/wire/ip.hpp"

// IGMP (RFC 1112, 2236 and 3376) and MLD (RFC 2710 and 3810), as one protocol. Versions are
// numbered as IGMP's: MLDv1 is 2 and MLDv2 is 3.
namespace ipoib {

struct GroupRecord {
  enum class Type : uint8_t { is_include = 1, is_exclude, to_include, to_exclude, allow, block };

  Type type = Type::is_exclude;
  IpAddress group;
  std::vector<IpAddress> sources;

  bool operator==(const GroupRecord&) const = default;
};

struct GroupQuery {
  IpAddress group;  // unspecified for every group
  Duration response_time{};
  // Version 3 only; zero where the querier does not say.
  Duration interval{};

  bool operator==(const GroupQuery&) const = default;
};

struct MembershipMessage {
  IpAddress source;
  uint8_t version = 3;
  std::optional<GroupQuery> query;
  // An older report reads as is_exclude, and a leave as to_include, each with no sources.
  std::vector<GroupRecord> records;

  // From a whole IP packet. Checks the checksum, the hop limit and, for MLD, the source's scope.
  static std::optional<MembershipMessage> parse(Bytes packet);
  // With its IP header and router alert. Queries are of version 3, with times below 12.8 s and
  // 128 s. An older report holds one record.
  std::vector<uint8_t> write() const;

  bool operator==(const MembershipMessage&) const = default;
};

bool is_membership_message(Bytes packet) noexcept;

// Where general queries, leaves and version 3 reports go.
IpAddress all_hosts(Family family) noexcept;
IpAddress all_routers(Family family) noexcept;
IpAddress all_membership_routers(Family family) noexcept;

// A group whose scope is wider than one link.
inline bool is_routable_group(const IpAddress& group) noexcept {
  return group.is_multicast() &&
         (group.is_v4() ? group.to_v4() >> 8 != 0xe00000 : (group.bytes[1] & 0xf) > 2);
}

// RFC 4607: a listener must name its sources.
inline bool is_source_specific(const IpAddress& group) noexcept {
  return group.is_v4() ? group.bytes[12] == 232
                       : group.bytes[1] >> 4 == 3 && load<uint16_t>(&group.bytes[2]) == 0;
}

}  // namespace ipoib
