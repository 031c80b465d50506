#include "linux/links.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <linux/fib_rules.h>
#include <linux/if.h>
#include <linux/rtnetlink.h>

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"

namespace ipoib::kernel {
namespace {

// The metric that the kernel's VRF guide gives: FRR reads it as distance 255.
constexpr uint32_t last_resort_metric = 4278198272;
constexpr uint32_t heaviest_weight = 256;
// The main table's rule has 32766. Rules of equal priority apply in the order they were added.
constexpr uint32_t rule_priority = 32765;

uint8_t family_of(const IpAddress& address) { return address.is_v4() ? AF_INET : AF_INET6; }

Request link_request(int ifindex, uint32_t set = 0, uint32_t clear = 0) {
  return {RTM_SETLINK, 0,
          ifinfomsg{.ifi_index = ifindex, .ifi_flags = set, .ifi_change = set | clear}};
}

Request deletion_request(int ifindex) { return {RTM_DELLINK, 0, ifinfomsg{.ifi_index = ifindex}}; }

Request address_request(uint16_t type, uint16_t flags, int ifindex, const IpPrefix& prefix) {
  const IpAddress& address = prefix.address;
  Request request(type, flags,
                  ifaddrmsg{.ifa_family = family_of(address),
                            .ifa_prefixlen = prefix.length,
                            .ifa_flags = uint8_t(address.is_v4() ? 0 : IFA_F_NODAD),
                            .ifa_index = uint32_t(ifindex)});
  request.put_bytes(IFA_LOCAL, address.wire_bytes()).put_bytes(IFA_ADDRESS, address.wire_bytes());
  return request;
}

uint8_t kernel_type(Route::Type type) {
  switch (type) {
    case Route::Type::unicast: return RTN_UNICAST;
    case Route::Type::local: return RTN_LOCAL;
    case Route::Type::broadcast: return RTN_BROADCAST;
    case Route::Type::blackhole: return RTN_BLACKHOLE;
    case Route::Type::unreachable: return RTN_UNREACHABLE;
    case Route::Type::prohibit: return RTN_PROHIBIT;
  }
  return RTN_UNSPEC;
}

uint8_t scope_of(const Route& route) {
  if (route.type == Route::Type::local) return RT_SCOPE_HOST;
  const bool direct =
      std::ranges::none_of(route.hops, [](const Hop& hop) { return bool(hop.gateway); });
  return direct && !route.discards() ? RT_SCOPE_LINK : RT_SCOPE_UNIVERSE;
}

void put_gateway(Request& request, const IpPrefix& prefix, const Hop& hop) {
  if (!hop.gateway) return;
  const Bytes address = hop.gateway->wire_bytes();
  if (hop.gateway->family() == prefix.address.family()) {
    request.put_bytes(RTA_GATEWAY, address);
    return;
  }
  std::vector<uint8_t> via(sizeof(sa_family_t) + address.size());
  store(via.data(), sa_family_t(family_of(*hop.gateway)));
  std::ranges::copy(address, &via[sizeof(sa_family_t)]);
  request.put_bytes(RTA_VIA, via);
}

void put_hops(Request& request, const IpPrefix& prefix, const std::vector<Hop>& hops) {
  if (hops.size() == 1) {
    put_gateway(request.put(RTA_OIF, hops[0].ifindex), prefix, hops[0]);
    return;
  }
  request.nest(RTA_MULTIPATH, [&] {
    for (const Hop& hop : hops) {
      const rtnexthop header{.rtnh_hops = uint8_t(hop.weight - 1), .rtnh_ifindex = hop.ifindex};
      request.record(bytes_of(header), [&] { put_gateway(request, prefix, hop); });
    }
  });
}

Request route_request(uint16_t type, uint16_t flags, const RouteKey& key, const Route& route) {
  Request request(type, flags,
                  rtmsg{.rtm_family = family_of(key.prefix.address),
                        .rtm_dst_len = key.prefix.length,
                        .rtm_protocol = own_protocol,
                        .rtm_scope = scope_of(route),
                        .rtm_type = kernel_type(route.type)});
  request.put_bytes(RTA_DST, key.prefix.address.wire_bytes());
  request.put(RTA_TABLE, key.table).put(RTA_PRIORITY, route.metric);
  if (!route.hops.empty()) put_hops(request, key.prefix, route.hops);
  if (route.source) request.put_bytes(RTA_PREFSRC, route.source->wire_bytes());
  return request;
}

Request rule_request(uint16_t type, uint16_t flags, const Rule& rule) {
  const bool finds_source = rule.without_source && !rule.to.address.is_v4();
  const std::optional<IpAddress> from =
      rule.without_source && !finds_source ? IpAddress::any(Family::ipv4) : rule.from;
  Request request(type, flags,
                  fib_rule_hdr{.family = family_of(rule.to.address),
                               .dst_len = rule.to.length,
                               .src_len = from ? from->bit_count() : uint8_t{0},
                               .action = FR_ACT_TO_TBL,
                               .flags = finds_source ? FIB_RULE_FIND_SADDR : 0U});
  request.put(FRA_PRIORITY, rule_priority).put(FRA_PROTOCOL, own_protocol);
  request.put(FRA_TABLE, rule.table).put_bytes(FRA_DST, rule.to.address.wire_bytes());
  if (from) request.put_bytes(FRA_SRC, from->wire_bytes());
  if (rule.ip_protocol != 0) request.put(FRA_IP_PROTO, rule.ip_protocol);
  if (rule.without_source) request.put_string(FRA_IIFNAME, "lo");
  if (rule.only_longer_prefixes) request.put<uint32_t>(FRA_SUPPRESS_PREFIXLEN, rule.to.length);
  return request;
}

RouteKey default_route(uint32_t table, Family family) {
  return {table, {IpAddress::any(family), 0}};
}

FileDescriptor open_folder(const char* path) {
  return FileDescriptor(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC));
}

// Containers mount /proc/sys read-only, and the interface works without these.
void set_sysctl(const FileDescriptor& folder, const std::string& path, char value) {
  const FileDescriptor file(openat(folder.get(), path.c_str(), O_WRONLY | O_CLOEXEC));
  if (!folder || (!file && errno == ENOENT)) return;  // no IPv6
  if (!file || write(file.get(), &value, 1) != 1) {
    log::warning("cannot set the sysctl {} to {}: {}", path, value, error_text());
  }
}

}  // namespace

Links::Links()
    : ipv4_sysctls_(open_folder("/proc/sys/net/ipv4/conf")),
      ipv6_sysctls_(open_folder("/proc/sys/net/ipv6/conf")) {}

Links::~Links() {
  try {
    for (const auto& [id, route] : routes_) {
      netlink_.attempt(route_request(RTM_DELROUTE, 0, id.first, route));
    }
    for (const int ifindex : vrfs_) netlink_.attempt(deletion_request(ifindex));
  } catch (const std::exception& error) {
    log::write(log::Level::error, error.what());
  }
}

int Links::index_of(const std::string& name) {
  int ifindex = 0;
  netlink_.require(Request(RTM_GETLINK, 0, ifinfomsg{}).put_string(IFLA_IFNAME, name),
                   fmt::format("find the interface {}", name), [&](const Message& message) {
                     ifindex = message.header<ifinfomsg>().value_or(ifinfomsg{}).ifi_index;
                   });
  return ifindex;
}

std::string Links::name_of(int ifindex) {
  std::string name = fmt::format("interface {}", ifindex);
  netlink_.attempt(
      Request(RTM_GETLINK, 0, ifinfomsg{.ifi_index = ifindex}),
      [&](const Message& message) { name = message.attributes<ifinfomsg>().string(IFLA_IFNAME); });
  return name;
}

void Links::change(int ifindex, Request request, std::string_view action, int tolerated) {
  const Outcome outcome = netlink_.attempt(std::move(request));
  if (outcome.error == 0 || outcome.error == tolerated) return;
  refuse(fmt::format("{} on {}", action, name_of(ifindex)), outcome);
}

void Links::set_sysctls(int ifindex) {
  const std::string name = name_of(ifindex);
  // Without it, removing a subnet's first address would take the others along.
  set_sysctl(ipv4_sysctls_, name + "/promote_secondaries", '1');
  for (const char* setting : {"/accept_ra", "/autoconf", "/router_solicitations"}) {
    set_sysctl(ipv6_sysctls_, name + setting, '0');
  }
}

void Links::prepare(int ifindex, const Settings& settings) {
  // Going down discards any link-local address that the kernel has already made from the MAC.
  change(ifindex, link_request(ifindex, IFF_NOARP, IFF_UP), "turn off ARP");
  set_carrier(ifindex, false);
  set_mtu(ifindex, settings.mtu);
  Request mode = link_request(ifindex);
  mode.nest(IFLA_AF_SPEC, [&] {
    mode.nest(AF_INET6,
              [&] { mode.put<uint8_t>(IFLA_INET6_ADDR_GEN_MODE, IN6_ADDR_GEN_MODE_NONE); });
  });
  change(ifindex, mode, "turn off IPv6 address generation", EAFNOSUPPORT);
  set_sysctls(ifindex);
  change(ifindex, link_request(ifindex).put(IFLA_MASTER, settings.master), "set the VRF");
  change(ifindex, link_request(ifindex, IFF_UP), "bring the link up");
}

void Links::set_carrier(int ifindex, bool on) {
  change(ifindex, link_request(ifindex).put(IFLA_CARRIER, uint8_t(on)), "set the carrier");
}

void Links::set_dormant(int ifindex, bool dormant) {
  // IF_LINK_MODE_* and IF_OPER_*, whose header does not go with the C library's.
  constexpr uint8_t default_mode = 0;
  constexpr uint8_t dormant_mode = 1;
  constexpr uint8_t dormant_state = 5;
  constexpr uint8_t up_state = 6;
  change(ifindex,
         link_request(ifindex)
             .put(IFLA_LINKMODE, dormant ? dormant_mode : default_mode)
             .put(IFLA_OPERSTATE, dormant ? dormant_state : up_state),
         "set the operational state");
}

void Links::set_mtu(int ifindex, uint32_t mtu) {
  change(ifindex, link_request(ifindex).put(IFLA_MTU, mtu), fmt::format("set MTU {}", mtu));
}

void Links::add_address(int ifindex, const IpPrefix& address) {
  change(ifindex, address_request(RTM_NEWADDR, NLM_F_CREATE | NLM_F_REPLACE, ifindex, address),
         fmt::format("add the address {}", address));
}

bool Links::add_address_if_absent(int ifindex, const IpPrefix& address) {
  const Outcome outcome =
      netlink_.attempt(address_request(RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, ifindex, address));
  if (outcome.error == 0 || outcome.error == EEXIST || outcome.error == ENODEV) {
    return outcome.error == 0;
  }
  refuse(fmt::format("add the address {} on {}", address, name_of(ifindex)), outcome);
}

bool Links::remove_address(int ifindex, const IpPrefix& address) {
  const Outcome outcome = netlink_.attempt(address_request(RTM_DELADDR, 0, ifindex, address));
  const int error = outcome.error;
  if (error == 0 || error == EADDRNOTAVAIL || error == ENODEV || error == ENXIO ||
      error == EOPNOTSUPP) {
    return error == 0;
  }
  refuse(fmt::format("remove the address {} from {}", address, name_of(ifindex)), outcome);
}

std::optional<uint32_t> Links::ipv4_setting(int ifindex, uint16_t setting) {
  std::optional<uint32_t> value;
  netlink_.attempt(Request(RTM_GETLINK, 0, ifinfomsg{.ifi_index = ifindex}),
                   [&](const Message& message) {
                     const Attributes ipv4 =
                         message.attributes<ifinfomsg>().nested(IFLA_AF_SPEC).nested(AF_INET);
                     const Bytes all = ipv4.find(IFLA_INET_CONF).value_or(Bytes{});
                     value = read_at<uint32_t>(all, sizeof(uint32_t) * (setting - 1));
                   });
  return value;
}

void Links::set_ipv4_setting(int ifindex, uint16_t setting, uint32_t value) {
  Request request = link_request(ifindex);
  request.nest(IFLA_AF_SPEC, [&] {
    request.nest(AF_INET,
                 [&] { request.nest(IFLA_INET_CONF, [&] { request.put(setting, value); }); });
  });
  change(ifindex, request, "change an IPv4 setting", ENODEV);
}

void Links::add_rule(const Rule& rule) {
  const Outcome outcome =
      netlink_.attempt(rule_request(RTM_NEWRULE, NLM_F_CREATE | NLM_F_EXCL, rule));
  if (outcome.error == 0 || outcome.error == EEXIST) return;
  refuse(fmt::format("add a routing rule for {}", rule.to), outcome);
}

// Each request removes the first rule that has what it names.
void Links::remove_rules(const IpPrefix& to) {
  const Request request = rule_request(RTM_DELRULE, 0, {.to = to, .table = RT_TABLE_UNSPEC});
  while (netlink_.attempt(request).error == 0) continue;
}

Outcome Links::install(const RouteKey& key, const Route& route) {
  const RouteId id(key, route.metric);
  const uint16_t flags = NLM_F_CREATE | (routes_.contains(id) ? NLM_F_REPLACE : NLM_F_EXCL);
  const Request request = route_request(RTM_NEWROUTE, flags, key, route);
  Outcome outcome = netlink_.attempt(request);
  // A run that was killed may have left this very route. Deletion matches on the protocol.
  if (outcome.error == EEXIST &&
      netlink_.attempt(route_request(RTM_DELROUTE, 0, key, route)).error == 0) {
    outcome = netlink_.attempt(request);
  }
  if (outcome.error == 0) routes_[id] = route;
  return outcome;
}

void Links::add_route(uint32_t table, const IpPrefix& prefix, const Route& route) {
  for (const Hop& hop : route.hops) {
    if (hop.weight == 0 || hop.weight > heaviest_weight) {
      throw Error("the route to {} has a weight of {}; use 1 to {}", prefix, hop.weight,
                  heaviest_weight);
    }
  }
  const Outcome outcome = install({table, prefix.network()}, route);
  if (outcome.error == EEXIST) {
    throw RouteTaken("the host already has a route to {} with that metric", prefix);
  }
  if (outcome.error != 0) refuse(fmt::format("add the route to {}", prefix), outcome);
}

void Links::remove_route(uint32_t table, const IpPrefix& prefix, uint32_t metric) {
  const RouteKey key{table, prefix.network()};
  const auto owned = routes_.extract({key, metric});
  if (!owned) return;
  const Outcome outcome = netlink_.attempt(route_request(RTM_DELROUTE, 0, key, owned.mapped()));
  if (outcome.error == 0 || outcome.error == ESRCH || outcome.error == ENODEV) return;
  refuse(fmt::format("remove the route to {}", prefix), outcome);
}

Vrf Links::find_or_make_vrf(const std::string& name, uint32_t table) {
  std::optional<Vrf> existing;
  std::set<uint32_t> taken{RT_TABLE_UNSPEC, RT_TABLE_COMPAT, RT_TABLE_DEFAULT, main_table,
                           local_table};
  const auto note = [&](const Message& message) {
    const Attributes attributes = message.attributes<ifinfomsg>();
    const Attributes info = attributes.nested(IFLA_LINKINFO);
    const auto header = message.header<ifinfomsg>();
    const auto its_table = info.nested(IFLA_INFO_DATA).get<uint32_t>(IFLA_VRF_TABLE);
    if (!header || !its_table || info.string(IFLA_INFO_KIND) != "vrf") return;
    taken.insert(*its_table);
    if (attributes.string(IFLA_IFNAME) == name) existing = Vrf{header->ifi_index, *its_table};
  };
  for (bool complete = false; !complete;) {
    complete = netlink_.dump(Request(RTM_GETLINK, 0, ifinfomsg{}), "list the interfaces", note);
  }
  if (existing) return *existing;
  while (taken.contains(table)) ++table;

  Request request(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, ifinfomsg{});
  request.put_string(IFLA_IFNAME, name).nest(IFLA_LINKINFO, [&] {
    request.put_string(IFLA_INFO_KIND, "vrf");
    request.nest(IFLA_INFO_DATA, [&] { request.put(IFLA_VRF_TABLE, table); });
  });
  const Outcome outcome = netlink_.attempt(request);
  if (outcome.error == EEXIST) throw Error("{} exists and is not a VRF; choose another name", name);
  if (outcome.error == EOPNOTSUPP) {
    throw Error("cannot create the VRF {}: this kernel has no VRF support; run modprobe vrf", name);
  }
  if (outcome.error != 0) refuse(fmt::format("create the VRF {}", name), outcome);
  vrfs_.push_back(index_of(name));
  return {vrfs_.back(), table};
}

Vrf Links::add_vrf(const std::string& name, uint32_t table) {
  const Vrf vrf = find_or_make_vrf(name, table);
  change(vrf.ifindex, link_request(vrf.ifindex, IFF_UP), "bring the link up");
  for (const Family family : {Family::ipv4, Family::ipv6}) {
    const Outcome outcome =
        install(default_route(vrf.table, family),
                {.type = Route::Type::unreachable, .metric = last_resort_metric});
    const bool no_ipv6 = family == Family::ipv6 && outcome.error == EOPNOTSUPP;
    if (outcome.error != 0 && outcome.error != EEXIST && !no_ipv6) {
      refuse(fmt::format("close the table of the VRF {}", name), outcome);
    }
  }
  return vrf;
}

void Links::remove_vrf(const Vrf& vrf) {
  for (const Family family : {Family::ipv4, Family::ipv6}) {
    remove_route(vrf.table, default_route(vrf.table, family).prefix, last_resort_metric);
  }
  if (std::erase(vrfs_, vrf.ifindex) != 0) {
    change(vrf.ifindex, deletion_request(vrf.ifindex), "remove the VRF", ENODEV);
  }
}

}  // namespace ipoib::kernel
