#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "protocol/wire/bytes.hpp"

// The steps of a rule, reduced to what decides whether it treats all packets of a flow alike. Both
// nftables expressions and xtables extensions become these. A `reason` is as in Obstacle.
namespace ipoib::netfilter {

// A register is an offset into these bytes. No register, and no value's size, is larger.
inline constexpr size_t register_bytes = 64;
using Value = std::vector<uint8_t>;

struct Load {
  enum class Source : uint8_t {
    per_flow,  // anything that is the same for all packets of one direction
    zero,
    link_header,
    network_header,
    transport_header,
    ether_type,
    family,
    protocol,
    ct_state,
    xt_state,  // with xt_conntrack's bits for SNAT and DNAT
    ct_status,
    ct_mark,
    ct_other,
  };

  Source source = Source::per_flow;
  uint8_t to = 0;
  uint8_t size = 4;
  uint32_t offset = 0;  // in a header
};

struct Immediate {
  uint8_t to = 0;
  Value value;
};

// (from & mask) ^ flip. The two values have one size.
struct Bitwise {
  uint8_t from = 0;
  uint8_t to = 0;
  Value mask;
  Value flip;
};

// Any other function of a register: a hash, a shift, a change of byte order.
struct Derive {
  uint8_t from = 0;
  uint8_t from_size = 0;
  uint8_t to = 0;
  uint8_t to_size = 0;
};

// Whether first <= from <= last, as big-endian numbers of one size.
struct Compare {
  uint8_t from = 0;
  Value first;
  Value last;
  bool is_inverted = false;
};

struct Lookup {
  enum class Gives : uint8_t { nothing, value, verdict };

  std::string set;
  uint8_t from = 0;
  Gives gives = Gives::nothing;
  uint8_t to = 0;
  bool is_inverted = false;
};

// A test whose details do not matter.
struct Match {
  enum class Kind : uint8_t {
    never,  // for what a lease carries
    per_flow,
    per_packet,
    stateful,  // it counts the packets that it sees
  };

  Kind kind = Kind::per_flow;
  const char* reason = "";
};

// Sets what a lease repeats, if it is the same for the whole flow.
struct Assign {
  enum class Target : uint8_t { mark, ct_mark, zone, helper, tracking, translation };

  Target target = Target::mark;
  uint8_t from = 0;
  uint8_t size = 0;  // 0 if no register is read
};

// Does what a lease would not.
struct Action {
  enum class Kind : uint8_t {
    continues,  // and leaves addresses and ports alone
    opaque,     // may do anything, such as accept the packet
  };

  Kind kind = Kind::opaque;
  std::string reason;
  std::string changed_set;
};

struct Verdict {
  enum class Code : uint8_t { next_rule, accept, drop, jump, go_to, back };

  Code code = Code::next_rule;
  std::string chain;

  auto operator<=>(const Verdict&) const = default;
};

using Expression =
    std::variant<Load, Immediate, Bitwise, Derive, Compare, Lookup, Match, Assign, Action, Verdict>;
using Expressions = std::vector<Expression>;

template <typename T>
Value value_of(const T& object) {
  const Bytes bytes = bytes_of(object);
  return {bytes.begin(), bytes.end()};
}

inline Action unrecognised(std::string_view name) {
  return {.reason = "uses \"" + std::string(name) + "\" in a way that is not recognised"};
}

// Those that nftables and xtables share.
namespace reason {
inline constexpr const char* changes_header = "changes a header";
inline constexpr const char* copies = "copies packets or sends them elsewhere";
inline constexpr const char* ct_counters = "tests a connection's counters or its expiry";
inline constexpr const char* ct_timeout = "sets a connection's timeouts";
inline constexpr const char* dscp = "tests the DSCP, the ECN bits or the flow label";
inline constexpr const char* length = "tests the length";
inline constexpr const char* limit = "limits a rate or a number of connections";
inline constexpr const char* link_header = "tests a link-layer address";
inline constexpr const char* logs = "logs or traces packets";
inline constexpr const char* payload = "tests the payload";
inline constexpr const char* priority = "uses the packet's priority";
inline constexpr const char* queues = "queues packets for a program";
inline constexpr const char* quota = "has a quota";
inline constexpr const char* random = "picks packets by chance, by turn or by CPU";
inline constexpr const char* socket = "looks for a socket";
inline constexpr const char* tcp_option = "tests a TCP option";
inline constexpr const char* time = "tests the time";
inline constexpr const char* ttl = "tests the TTL or hop limit";
inline constexpr const char* updates_set = "updates a set";
}  // namespace reason

}  // namespace ipoib::netfilter
