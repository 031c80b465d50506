#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "linux/netlink.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib::kernel {

// An `ip rule`, as the kernel lists it.
struct ListedRule {
  enum class Action : uint8_t { look_up, go_to, nop, blackhole, unreachable, prohibit, unknown };

  Family family = Family::ipv4;
  uint32_t priority = 0;
  uint8_t protocol = 0;  // RTPROT_*: who installed it
  bool is_inverted = false;
  IpPrefix from;
  IpPrefix to;
  std::string in;  // iif
  std::string out;
  bool is_l3mdev = false;  // it matches what comes in on a VRF, and looks in that VRF's table
  std::string others;      // what else it depends on, such as "fwmark 0x1"
  Action action = Action::look_up;
  uint32_t table = 0;
  uint32_t target = 0;                        // of go_to: a priority
  std::optional<uint32_t> suppressed_length;  // routes up to this prefix length do not count

  bool operator==(const ListedRule&) const = default;
};

struct RuleReport {
  ListedRule rule;
  bool gone = false;
};

// Nothing if it is malformed, or for multicast.
std::optional<RuleReport> parse_rule(const Message& message);

// As `ip rule` names it: "main", "100".
std::string name_of_table(uint32_t table);
// Much as `ip rule` prints it.
std::string to_string(const ListedRule& rule);

}  // namespace ipoib::kernel
