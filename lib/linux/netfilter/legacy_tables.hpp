#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "linux/netfilter/ruleset.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib::netfilter {

// A table of iptables-legacy or ip6tables-legacy, as Linux gives it but without its counters.
struct LegacyTable {
  static constexpr size_t hook_count = 5;

  Family family = Family::ipv4;
  std::string name;
  uint32_t valid_hooks = 0;
  // Offsets in `entries`, by hook: of the chain's first rule, and of its policy.
  std::array<uint32_t, hook_count> starts{};
  std::array<uint32_t, hook_count> policies{};
  std::vector<uint8_t> entries;

  bool operator==(const LegacyTable&) const = default;
};

// Those in this thread's network namespace. It creates none. Both throw on failure.
std::vector<LegacyTable> read_legacy_tables();
Table parse_legacy_table(const LegacyTable& legacy);

}  // namespace ipoib::netfilter
