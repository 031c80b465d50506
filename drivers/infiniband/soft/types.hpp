#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "base/time.hpp"
#include "protocol/wire/infiniband.hpp"
#include "protocol/wire/link_address.hpp"

// The values that describe the embedded fabric and its counters.
namespace ipoib::hca::soft {

using PortIndex = uint32_t;  // 0 is soft0
using HostIndex = uint32_t;  // from 0, in the order of adding

inline constexpr uint32_t most_hosts = 49'000;

struct PortSpec {
  uint16_t mtu = 4096;
  uint8_t rate = 16;  // the SA's code, here for 100 Gb/s
  bool requires_grh = false;
  bool kernel_owns_cm = false;  // claim_cm() fails
  bool kernel_owns_sa_reports = false;
  bool has_rings = true;  // a ConnectX's, beside verbs
  // These three are about the rings.
  uint32_t cqe_size = 64;
  bool reorders_receives = false;
  bool ignores_doorbells = false;  // so that direct queues fail their loopback test
};

struct PartitionSpec {
  Pkey pkey = default_pkey;
  bool has_broadcast_group = true;
  uint16_t mtu = 2048;
  uint8_t rate = 3;  // 10 Gb/s
  uint32_t qkey = 0x0b1b;
  uint8_t sl = 0;
};

enum class Membership : uint8_t { none, limited, full };

struct Options {
  uint64_t seed = 1;
  // Hca::descriptors() is then empty, and the fabric makes no system calls.
  bool virtual_time = false;
  std::vector<PortSpec> ports = std::vector<PortSpec>(4);
  // Every port starts as a full member of each.
  std::vector<PartitionSpec> partitions = std::vector<PartitionSpec>(1);
  uint32_t multicast_lids = 16'383;
  // Needed for more IPv6 hosts than there are multicast LIDs.
  bool share_solicited_node_mlids = false;
  uint32_t sa_queries_per_second = 0;  // 0 for no limit
  uint32_t sa_backlog = 256;           // under a limit, requests past this many are dropped
  // Room for what is sent to hosts between two calls of advance().
  size_t host_backlog_bytes = size_t{1} << 20;
};

struct HostSpec {
  Pkey pkey = default_pkey;  // the top bit is ignored
  bool limited_member = false;
  std::optional<IpPrefix> ipv4;
  std::optional<IpPrefix> ipv6;
  std::optional<IpAddress> ipv4_gateway;
  std::optional<IpAddress> ipv6_gateway;
  uint16_t port_mtu = 4096;
  bool connected_mode = false;
  uint32_t receive_size = 65'524;  // in connected mode, with the IPoIB header

  bool operator==(const HostSpec&) const = default;
};

struct HostStatus {
  Lid lid{};
  IpoibAddress address;
  bool online = false;
  uint64_t ip_packets_received = 0;
  uint32_t connections_opened = 0;  // that are established now
  uint32_t connections_accepted = 0;
};

// An IP packet, other than neighbour discovery, that has reached a host's QP. It may be addressed
// to someone else.
struct HostPacket {
  HostIndex host = 0;
  Pkey partition;  // without the top bit
  Lid source_lid{};
  Qpn source_qpn{};
  bool multicast = false;
  bool over_connection = false;
  Bytes ip;  // valid during the call
};
using HostObserver = std::function<void(const HostPacket&)>;

// Whether the SA reports a change by traps 64 and 65.
enum class Traps : uint8_t { sent, withheld };

enum class SaMood : uint8_t { answering, silent, busy, unaware_of_ports };

// Each applies to every MAD, in both directions. Unequal delays reorder them.
struct MadFaults {
  uint8_t loss_percent = 0;
  uint8_t duplicate_percent = 0;
  Duration least_delay{};
  Duration most_delay{};
};

// Counted as they reach the SA's port, answered or not.
struct SaCounts {
  uint64_t requests = 0;  // of every kind
  uint64_t joins = 0;
  uint64_t leaves = 0;
  uint64_t member_queries = 0;
  uint64_t path_queries = 0;
  uint64_t subscriptions = 0;
  uint64_t dropped_in_overload = 0;
  uint64_t groups_created = 0;  // by a port's join
  uint64_t reports_sent = 0;
};

// What a port holds now.
struct Resources {
  size_t memory_regions = 0;
  size_t domains = 0;
  size_t cqs = 0;
  size_t srqs = 0;
  size_t qps = 0;
  size_t address_handles = 0;
  size_t attachments = 0;
  size_t memberships = 0;      // at the SA
  size_t posted_receives = 0;  // buffers not yet filled

  bool operator==(const Resources&) const = default;
};

// Why the fabric discarded a packet.
enum class Loss : uint8_t {
  no_route,
  no_qp,
  bad_pkey,
  bad_qkey,
  too_long,
  no_buffer,
  not_joined,
  host_backlog,
  unresolved,     // a host found no link address for it
  no_connection,  // a host's connection failed, or was not ready
  injected,
};

// What arrives at a QP.
struct Datagram {
  std::vector<uint8_t> bytes;  // from the IPoIB header on
  Lid source_lid{};
  Qpn source_qpn{};
  Qpn destination{};  // in a Source: another QP of the same CQ, if not 0
};

struct Route {
  Gid source;
  Gid destination;
};

struct Source {
  std::vector<Datagram> datagrams;  // played in a cycle
  std::vector<uint32_t> order;      // of their indices, if not each once in turn
  // Writes only the IPoIB header and 64 bytes of each, though the completion has the full length.
  bool headers_only = false;
  bool cold = false;            // what the device writes is not left in any cache
  uint64_t limit = UINT64_MAX;  // stops after this many
};

struct SinkOptions {
  uint32_t sample_one_in = 4096;
  size_t sample_bytes = size_t{1} << 20;  // when this is full, sampling waits for take_samples()
};

struct Sample {
  HostIndex host = 0;
  Qpn source_qpn{};
  std::vector<uint8_t> bytes;  // from the IPoIB header on
};

struct QpCounts {
  uint64_t generated = 0;
  uint64_t sunk = 0;
  size_t on_rings = 0;           // QPs that are not driven by verbs
  uint32_t max_inline_data = 0;  // the largest of any
};

}  // namespace ipoib::hca::soft
