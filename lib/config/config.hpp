#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/wire/infiniband.hpp"
#include "protocol/wire/ip_address.hpp"

// The configuration file as checked values. Two spellings of one setting compare equal.
namespace ipoib::config {

inline constexpr size_t max_file_size = size_t{16} << 20;
inline constexpr size_t max_values = 2'000'000;
inline constexpr size_t max_lists = 650'000;  // more than a file of that size can use
inline constexpr size_t max_nesting = 8;
inline constexpr size_t max_interfaces = 250;
inline constexpr size_t max_addresses = 256;  // of one interface
inline constexpr size_t max_bond_members = 16;
inline constexpr size_t max_vrfs = 64;  // besides the default one
inline constexpr size_t max_next_hops = 16;
inline constexpr size_t max_embedded_hosts = 49'000;    // of all interfaces
inline constexpr size_t max_embedded_partitions = 127;  // besides the default one
inline constexpr size_t embedded_devices = 4;
inline constexpr size_t max_dhcp_servers = 8;
inline constexpr size_t max_group_ranges = 64;
inline constexpr size_t max_rules = 10'000;
inline constexpr size_t max_rule_name = 63;
inline constexpr size_t max_rule_combinations = 100'000;  // of listed values, in all rules
inline constexpr size_t max_patterns = 10'000;
inline constexpr size_t max_pattern_size = 1000;

enum class ReversePath : uint8_t { off, strict };

struct Interface {
  std::string name;
  std::vector<IpPrefix> addresses;
  std::string vrf;  // empty for the default VRF
  bool host = true;
  ReversePath reverse_path = ReversePath::off;

  bool operator==(const Interface&) const = default;
};

// soft0, soft1, ...
bool is_embedded_device(std::string_view name);

struct PortSelector {
  // A device's name, a PCI address ("0000:3b:00.0") or a port GUID ("0x0002c90300a1b2c3").
  // Empty for the default port.
  std::string device;
  std::optional<uint8_t> port;

  bool is_embedded() const { return is_embedded_device(device); }

  bool operator==(const PortSelector&) const = default;
};

enum class Mode : uint8_t { datagram, connected };

enum class Queues : uint8_t { automatic, direct, verbs };

inline constexpr uint16_t max_inline_size = 440;  // a datagram's WQE is then 512 bytes

// Of a port, which all its interfaces share.
struct QueueSettings {
  Queues kind = Queues::automatic;
  uint16_t inline_size = 0;

  bool operator==(const QueueSettings&) const = default;
};

// Different selectors can mean one port, so whoever opens the ports must still refuse a partition
// that comes twice on one of them.
struct InfinibandInterface : Interface {
  PortSelector selector;
  std::optional<PortSelector> backup;  // with no device, on the same one
  Pkey pkey = default_pkey;            // the membership bit is clear
  bool pkey_is_given = false;
  Mode mode = Mode::datagram;
  QueueSettings queues;
  std::optional<uint16_t> mtu;
  std::vector<std::string> forward_to;  // InfiniBand interfaces of the same VRF; one way only
  // Host N, from 1, owns address.plus(N) of the first of `addresses` in each IP version.
  uint32_t embedded_hosts = 0;

  // Whether it may use the partition at index 0 if the default one has no broadcast group.
  bool has_automatic_pkey() const { return !pkey_is_given && pkey == default_pkey; }

  bool operator==(const InfinibandInterface&) const = default;
};

inline constexpr uint16_t largest_ethernet_mtu = 16000;

// Interfaces that share a port have equal `device` and `members`, and different `vlan`.
struct EthernetInterface : Interface {
  std::string device;  // a PCI address, devargs or a kernel interface; empty for a bond
  std::vector<std::string> members;  // of an LACP bond, sorted
  uint16_t mtu = 1500;
  std::optional<uint16_t> vlan;
  bool share = false;  // the kernel keeps the device

  bool operator==(const EthernetInterface&) const = default;
};

struct NextHop {
  std::string interface;
  std::optional<IpAddress> gateway;  // none for an on-link route

  bool operator==(const NextHop&) const = default;
};

enum class RouteType : uint8_t { unicast, blackhole, unreachable };

struct Route {
  IpPrefix to;
  std::vector<NextHop> next_hops;  // empty unless unicast
  std::string vrf;
  RouteType type = RouteType::unicast;
  uint32_t metric = 0;

  bool operator==(const Route&) const = default;
};

struct ProxyArp {
  std::string infiniband;
  std::string ethernet;
  std::vector<IpPrefix> subnets;  // that both interfaces have

  bool operator==(const ProxyArp&) const = default;
};

struct DhcpRelay {
  std::string interface;
  std::vector<IpAddress> servers;

  bool operator==(const DhcpRelay&) const = default;
};

struct MulticastProxy {
  std::string upstream;
  std::vector<std::string> downstream;  // sorted
  std::vector<IpPrefix> groups;         // empty for all

  bool operator==(const MulticastProxy&) const = default;
};

struct PortRange {
  uint16_t first = 0;
  uint16_t last = UINT16_MAX;

  auto operator<=>(const PortRange&) const = default;
};

// What a rule asks of a packet's headers. Each list is sorted, and an empty one matches all.
struct Match {
  // In `out`. No interface can have this name.
  static constexpr std::string_view host = "(host)";

  std::vector<std::string> in;
  std::vector<std::string> out;
  std::vector<IpPrefix> from;
  std::vector<IpPrefix> to;
  std::vector<uint8_t> protocols;
  std::vector<PortRange> ports;
  std::vector<PortRange> source_ports;

  bool has_ports() const { return !ports.empty() || !source_ports.empty(); }
  // Whether any packet of that version can match.
  bool covers(Family family) const;

  auto operator<=>(const Match&) const = default;
};

enum class Action : uint8_t { accept, drop, count, limit };

struct Rate {
  uint64_t per_second = 0;
  bool is_bits = false;  // of IP packets; or else packets

  bool operator==(const Rate&) const = default;
};

struct Rule {
  std::string name;
  Match match;
  std::vector<std::string> payloads;  // not yet checked
  Action action = Action::accept;
  Rate rate;
  uint32_t line = 0;

  bool operator==(const Rule&) const = default;
};

struct Metrics {
  bool enabled = true;
  IpAddress address = IpAddress::v4(0x7f000001);
  std::optional<uint16_t> port;

  bool operator==(const Metrics&) const = default;
};

enum class Polling : uint8_t { adaptive, constant };
enum class HostPath : uint8_t { automatic, virtio_user, tap };
enum class Netfilter : uint8_t { follow, bypass };

struct Engine {
  Polling polling = Polling::adaptive;
  HostPath host_path = HostPath::automatic;
  bool policing = true;
  Netfilter netfilter = Netfilter::follow;

  bool operator==(const Engine&) const = default;
};

struct Config {
  std::vector<InfinibandInterface> infiniband;
  std::vector<EthernetInterface> ethernet;
  std::vector<Route> routes;
  Engine engine;
  std::vector<ProxyArp> proxy_arp;
  std::vector<DhcpRelay> dhcp_relays;
  std::vector<MulticastProxy> multicast_proxies;
  std::vector<Rule> rules;
  Metrics metrics;

  bool operator==(const Config&) const = default;
};

// Both throw Error, as "FILE:LINE: cause; remedy".
Config load(const std::string& path);
Config parse(std::string_view text, std::string_view file_name);

// What the bare command runs: `ipoib0` with no other key.
Config defaults();

}  // namespace ipoib::config
