#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "linux/listener.hpp"
#include "linux/netlink.hpp"
#include "linux/route.hpp"
#include "protocol/wire/link_address.hpp"

// Parsers for rtnetlink messages and /proc files. Each returns nothing for input that is malformed
// or of no use to forwarding.
namespace ipoib::kernel {

struct LinkReport {
  Link link;
  uint32_t state = 0;  // the IFF_ flags on which routes depend

  bool operator==(const LinkReport&) const = default;
};

struct AddressReport {
  int ifindex = 0;
  IpPrefix address;
  bool gone = false;
};

// A hop as the kernel lists it. One that is dead, or needs an encapsulation, is not usable.
struct ListedHop {
  Hop hop;
  bool usable = true;

  bool operator==(const ListedHop&) const = default;
};

// One of the routes to a prefix.
struct ListedRoute {
  Route::Type type = Route::Type::unicast;
  uint8_t protocol = 0;
  uint32_t metric = 0;
  uint32_t nexthop_id = 0;  // if not 0, it stands in for `hops`
  size_t details = 0;       // a hash of what else tells two IPv4 routes apart
  std::vector<ListedHop> hops;
};

struct RouteReport {
  // What it does to the routes of the same prefix and metric.
  enum class Action : uint8_t { prepend, append, replace, remove };

  RouteKey key;
  Action action = Action::append;
  ListedRoute route;
};

// A nexthop object: a hop, a blackhole, or a group of other objects.
struct Nexthop {
  struct Member {
    uint32_t id = 0;
    uint32_t weight = 1;

    bool operator==(const Member&) const = default;
  };

  ListedHop hop;
  bool blackhole = false;
  std::vector<Member> members;

  bool operator==(const Nexthop&) const = default;
};

struct NexthopReport {
  uint32_t id = 0;
  Nexthop nexthop;
  bool gone = false;
};

// An ARP or ND entry on Ethernet.
struct Neighbour {
  enum class State : uint8_t { incomplete, reachable, stale, probing, failed };

  State state = State::incomplete;
  std::optional<MacAddress> mac;  // unless it is incomplete or failed
  bool is_administered = false;   // it is permanent, or another program keeps it

  bool operator==(const Neighbour&) const = default;
};

struct NeighbourReport {
  int ifindex = 0;
  IpAddress address;
  std::optional<Neighbour> entry;  // none if it is gone
};

struct Membership {
  int ifindex = 0;
  IpAddress group;

  auto operator<=>(const Membership&) const = default;
};

std::optional<LinkReport> parse_link(const Message& message);
std::optional<AddressReport> parse_address(const Message& message);
std::optional<RouteReport> parse_route(const Message& message);
std::optional<NexthopReport> parse_nexthop(const Message& message);
std::optional<NeighbourReport> parse_neighbour(const Message& message);

// The text of /proc/net/igmp, and of /proc/net/igmp6 without the groups that never leave the host.
std::vector<Membership> parse_igmp(std::string_view text);
std::vector<Membership> parse_igmp6(std::string_view text);

}  // namespace ipoib::kernel
