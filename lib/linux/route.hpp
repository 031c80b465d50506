#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <vector>

#include "protocol/wire/ip_address.hpp"

namespace ipoib::kernel {

constexpr uint32_t main_table = 254;
constexpr uint32_t local_table = 255;

struct Hop {
  int ifindex = 0;
  std::optional<IpAddress> gateway;  // may be IPv6 on an IPv4 route
  uint32_t weight = 1;

  auto operator<=>(const Hop&) const = default;
};

struct Route {
  enum class Type : uint8_t { unicast, local, broadcast, blackhole, unreachable, prohibit };

  Type type = Type::unicast;
  uint32_t metric = 0;
  uint8_t protocol = 0;   // RTPROT_*: who installed it
  std::vector<Hop> hops;  // none for blackhole, unreachable and prohibit

  bool discards() const { return type >= Type::blackhole; }
  bool operator==(const Route&) const = default;
};

struct RouteKey {
  uint32_t table = main_table;
  IpPrefix prefix;

  auto operator<=>(const RouteKey&) const = default;
};

}  // namespace ipoib::kernel
