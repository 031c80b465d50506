#pragma once

#include <cstdint>
#include <optional>
#include <variant>

#include "protocol/wire/mad.hpp"

// Subnet administration: InfiniBand Architecture volume 1, chapter 15.
namespace ipoib {

enum class Selector : uint8_t { greater_than, less_than, exactly, best };

// An MTU, rate or packet lifetime code, and how a query compares it.
struct Selected {
  uint8_t code = 0;
  Selector selector = Selector::exactly;

  bool operator==(const Selected&) const = default;
};

// 0 for a code that is not defined.
uint32_t rate_mbps(uint8_t code);

namespace join_state {
inline constexpr uint8_t full = 1;
inline constexpr uint8_t non_member = 2;
inline constexpr uint8_t send_only_non_member = 4;
inline constexpr uint8_t send_only_full = 8;
}  // namespace join_state

struct McMemberRecord {
  static constexpr uint16_t attribute = 0x38;

  Gid mgid;
  Gid port_gid;
  uint32_t qkey = 0;
  Lid mlid{};
  Selected mtu;
  uint8_t traffic_class = 0;
  Pkey pkey;
  Selected rate;
  Selected packet_life;
  uint8_t sl = 0;
  uint32_t flow_label = 0;
  uint8_t hop_limit = 0;
  uint8_t scope = 0;
  uint8_t join_state = 0;
  bool proxy_join = false;

  bool operator==(const McMemberRecord&) const = default;
};

namespace member_mask {
inline constexpr uint64_t mgid = 1 << 0, port_gid = 1 << 1, qkey = 1 << 2, mlid = 1 << 3,
                          mtu_selector = 1 << 4, mtu = 1 << 5, traffic_class = 1 << 6,
                          pkey = 1 << 7, rate_selector = 1 << 8, rate = 1 << 9,
                          life_selector = 1 << 10, life = 1 << 11, sl = 1 << 12,
                          flow_label = 1 << 13, hop_limit = 1 << 14, scope = 1 << 15,
                          join_state = 1 << 16;

inline constexpr uint64_t leave = mgid | port_gid | join_state;
inline constexpr uint64_t join = leave | pkey;  // cannot create
inline constexpr uint64_t least_to_create = join | qkey | traffic_class | sl | flow_label;
inline constexpr uint64_t create =
    least_to_create | mtu_selector | mtu | rate_selector | rate | hop_limit;
}  // namespace member_mask

struct PathRecord {
  static constexpr uint16_t attribute = 0x35;

  uint64_t service_id = 0;
  Gid dgid;
  Gid sgid;
  Lid dlid{};
  Lid slid{};
  bool raw_traffic = false;
  uint32_t flow_label = 0;
  uint8_t hop_limit = 0;  // above 0, packets need a GRH
  uint8_t traffic_class = 0;
  bool reversible = false;
  uint8_t path_count = 0;
  Pkey pkey;
  uint16_t qos_class = 0;
  uint8_t sl = 0;
  Selected mtu;
  Selected rate;
  Selected packet_life;
  uint8_t preference = 0;

  bool operator==(const PathRecord&) const = default;
};

namespace path_mask {
inline constexpr uint64_t dgid = 1 << 2, sgid = 1 << 3, dlid = 1 << 4, slid = 1 << 5,
                          traffic_class = 1 << 10, reversible = 1 << 11, path_count = 1 << 12,
                          pkey = 1 << 13;

inline constexpr uint64_t query = dgid | sgid | traffic_class | path_count | pkey;
}  // namespace path_mask

enum class Trap : uint16_t {
  port_in_service = 64,
  port_out_of_service = 65,
  group_created = 66,
  group_deleted = 67,
};

inline constexpr uint8_t subnet_management_notice = 3;
inline constexpr uint32_t class_manager_producer = 4;

// A subscription to a trap.
struct InformInfo {
  static constexpr uint16_t attribute = 0x03;

  Gid gid;
  Lid first_lid{0xffff};  // all
  Lid last_lid{};
  bool generic = true;
  bool subscribe = true;
  uint16_t type = subnet_management_notice;
  Trap trap{};
  Qpn qpn = management_qpn;
  uint8_t response_time = 0;
  uint32_t producer = class_manager_producer;

  bool operator==(const InformInfo&) const = default;
};

struct Notice {
  static constexpr uint16_t attribute = 0x02;

  bool generic = true;
  uint8_t type = subnet_management_notice;
  uint32_t producer = class_manager_producer;
  Trap trap{};
  Lid issuer_lid{};
  Gid gid;  // the port or group, in traps 64 to 67
  Gid issuer_gid;

  bool operator==(const Notice&) const = default;
};

struct ClassPortInfo {
  static constexpr uint16_t attribute = 0x01;
  static constexpr uint32_t send_only_full_members = 1 << 12;  // in capabilities2

  uint8_t base_version = 1;
  uint8_t class_version = 2;
  uint16_t capabilities = 0;
  uint32_t capabilities2 = 0;
  uint8_t response_time = 0;

  bool operator==(const ClassPortInfo&) const = default;
};

// Any other attribute, so that a server can refuse it.
struct UnknownRecord {
  uint16_t attribute = 0;

  bool operator==(const UnknownRecord&) const = default;
};

using SaRecord =
    std::variant<UnknownRecord, McMemberRecord, PathRecord, InformInfo, Notice, ClassPortInfo>;

uint16_t attribute_of(const SaRecord& record);

// A request or response with one record. Of a table, it holds the first.
struct SaMessage {
  MadMethod method = MadMethod::get;
  MadStatus status = MadStatus::ok;
  uint64_t transaction = 0;
  uint64_t mask = 0;
  SaRecord record;

  bool operator==(const SaMessage&) const = default;
};

Mad encode(const SaMessage& message);
// Nothing unless it is of the SA's class and version.
std::optional<SaMessage> decode_sa(const Mad& mad);

// A response that echoes the request's record.
SaMessage response_to(const SaMessage& request, MadStatus status = MadStatus::ok);

}  // namespace ipoib
