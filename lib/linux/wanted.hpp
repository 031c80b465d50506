#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "linux/kernel_ipoib.hpp"
#include "linux/route.hpp"
#include "protocol/wire/ip.hpp"
#include "protocol/wire/link_address.hpp"

// What the file wants of the kernel. Interfaces go by name, since they may not exist yet.
namespace ipoib::kernel {

struct WantedLink {
  bool is_shared = false;  // a NIC of the kernel's, which only gets the addresses
  std::string vrf;
  std::vector<IpPrefix> addresses;
  // The rest is known once the engine has the interface.
  MacAddress mac;
  uint32_t mtu = 0;
  bool is_mtu_provisional = false;     // so a TAP that exists keeps the one it has
  std::optional<IpPrefix> link_local;  // which a host without IPv6 goes without
};

struct WantedHop {
  std::string link;
  std::optional<IpAddress> gateway;
};

struct WantedRoute {
  std::string vrf;
  IpPrefix prefix;
  Route::Type type = Route::Type::unicast;
  uint32_t metric = 0;
  std::vector<WantedHop> hops;
};

struct Wanted {
  std::map<std::string, WantedLink> links;
  std::vector<std::string> vrfs;  // of the links, in the file's order
  std::vector<WantedRoute> routes;
  // By the name of the host interface, or by an empty one.
  std::multimap<std::string, EngineLink> ipoib;
};

// What a fault has taken from an interface. Each includes those before it.
enum class Loss : uint8_t {
  none,
  ipv6_and_routes,  // as when it was down, or its MTU too low
  everything,
};

inline Loss loss_between(const Link& before, const Link& now) {
  if (now.gone) return Loss::everything;
  const bool is_back =
      (now.up && !before.up) || (now.mtu >= least_ipv6_mtu && before.mtu < least_ipv6_mtu);
  return is_back ? Loss::ipv6_and_routes : Loss::none;
}

// What a pass may put right, since what an administrator changed stays until a reload. An interface
// or a VRF that is missing is always made.
struct Scope {
  bool is_everything = false;
  std::map<std::string, Loss> losses;
  std::set<std::string> changed_devices;  // links whose MTU or MAC must follow

  Loss loss_of(const std::string& link) const {
    if (is_everything) return Loss::everything;
    const auto found = losses.find(link);
    return found == losses.end() ? Loss::none : found->second;
  }
  void note(const std::string& link, Loss loss) { losses[link] = std::max(losses[link], loss); }
  void add(const Scope& other) {
    for (const auto& [link, loss] : other.losses) note(link, loss);
    changed_devices.insert(other.changed_devices.begin(), other.changed_devices.end());
  }
};

}  // namespace ipoib::kernel
