#include "config/routes.hpp"

#include <algorithm>

#include "config/schema.hpp"
#include "config/values.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib::config {
namespace {

struct Gateway {
  IpAddress address;
  uint32_t line = 0;
};

// A route as written, before its next hops are matched to interfaces.
struct Draft {
  std::optional<IpPrefix> to;  // none for "default"
  std::vector<Gateway> via;
  const Value* interface = nullptr;
  Route route;
};

void read_destination(Draft& draft, const Value& value) {
  const std::string_view text = read_text(value);
  if (lower_case(text) == "default") return;
  const auto host = IpAddress::parse(text);
  if (host && host->is_unspecified()) {
    throw Mistake(value.line, R"({} has no prefix length; write "{}/0")", *host, *host);
  }
  draft.to = host ? IpPrefix::host(*host) : IpPrefix::parse(text);
  if (!draft.to) {
    throw Mistake(value.line,
                  R"({} is not a prefix; write one such as "192.0.2.0/24", or "default")",
                  quote(text));
  }
  if (*draft.to != draft.to->network()) {
    throw Mistake(value.line, "{} has host bits set; write {} for the network, or {} for the host",
                  *draft.to, draft.to->network(), IpPrefix::host(draft.to->address));
  }
}

void read_via(Draft& draft, const Value& value) {
  for (const Value& item : read_list(value, max_next_hops)) {
    const auto address = IpAddress::parse(read_text(item));
    if (!address || !address->is_unicast()) {
      throw Mistake(item.line,
                    R"({} is not a router's address; write each alone, as in ["192.0.2.254"], )"
                    "and any interface in 'interface'",
                    quote(item.text));
    }
    if (std::ranges::count(draft.via, *address, &Gateway::address) != 0) {
      throw Mistake(item.line, "next hop {} is given twice; remove one", *address);
    }
    draft.via.push_back({*address, item.line});
  }
}

Schema<Draft> route_schema() {
  return {
      "[[route]]",
      {{{"to", "prefix", required,
         "The destination. A bare address is one host. `default` takes its IP version from `via`."},
        read_destination},
       {{"via", "list of addresses", "none",
         "Next hops, each on the subnet of an interface. Several make ECMP."},
        read_via},
       {{"interface", "name", "the one with the next hop's subnet",
         "Needed for link-local next hops. Without `via`, it makes an on-link route."},
        [](Draft& to, const Value& value) { to.interface = &value; }},
       {{"vrf", "name", "`default`", "The VRF of the route and its next hops."},
        [](Draft& to, const Value& value) { to.route.vrf = read_vrf(value); }},
       {{"type", "`unicast`, `blackhole`, `unreachable`", "`unicast`",
         "`blackhole` drops silently. `unreachable` drops and sends an ICMP error."},
        [](Draft& to, const Value& value) {
          to.route.type = RouteType(read_keyword(value, {"unicast", "blackhole", "unreachable"}));
        }},
       {{"metric", "0 to 4294967295", "`0`", "Among routes to one prefix, the lowest wins."},
        [](Draft& to, const Value& value) {
          to.route.metric = read_number(value, 0, UINT32_MAX);
        }}}};
}

IpPrefix destination(const Draft& draft, const Value& entry) {
  if (draft.to) return *draft.to;
  if (draft.via.empty()) {
    throw Mistake(
        entry.line_of("to"),
        R"(without via, "default" could be either IP version; write "0.0.0.0/0" or "::/0")");
  }
  return {IpAddress::any(draft.via.front().address.family()), 0};
}

const Interface& interface_towards(const Gateway& gateway, const Route& route,
                                   const Interface* named, const Network& network) {
  const auto& [address, line] = gateway;
  if (address.family() != route.to.address.family()) {
    throw Mistake(line, "next hop {} is not of the IP version of {}; give each version a [[route]]",
                  address, route.to);
  }
  const Interface* attached = network.attached_to(route.vrf, address);
  if (attached == nullptr && address.is_link_local()) {
    if (named != nullptr) return *named;
    throw Mistake(line, "next hop {} is link-local; name its link in 'interface'", address);
  }
  if (attached == nullptr) {
    throw Mistake(line,
                  "next hop {} is on no subnet in {}; correct via or vrf, or give an interface an "
                  "address in that subnet",
                  address, describe_vrf(route.vrf));
  }
  if (named != nullptr && network.is_shared(*named, address)) return *named;
  if (named == nullptr && network.is_shared(*attached, address)) {
    throw Mistake(line,
                  "next hop {} is on a subnet that spans two links; name its own in 'interface'",
                  address);
  }
  if (named != nullptr && named != attached) {
    throw Mistake(line, "next hop {} is on the subnet of '{}', not '{}'; remove 'interface'",
                  address, attached->name, named->name);
  }
  return *attached;
}

std::vector<NextHop> next_hops(const Draft& draft, const Network& network) {
  const Interface* named = draft.interface != nullptr ? &network.named(*draft.interface) : nullptr;
  if (named != nullptr && named->vrf != draft.route.vrf) {
    throw Mistake(draft.interface->line, R"('{}' is in {} but the route is not; set vrf = "{}")",
                  named->name, describe_vrf(named->vrf),
                  named->vrf.empty() ? "default" : named->vrf);
  }
  if (named != nullptr && draft.via.empty()) return {{named->name}};
  std::vector<NextHop> hops;
  for (const Gateway& gateway : draft.via) {
    const Interface& interface = interface_towards(gateway, draft.route, named, network);
    if (network.is_local(interface, gateway.address)) {
      throw Mistake(gateway.line,
                    "next hop {} is the own or broadcast address of '{}'; give the next router's",
                    gateway.address, interface.name);
    }
    hops.push_back({interface.name, gateway.address});
  }
  return hops;
}

Route resolve(Draft draft, const Value& entry, const Network& network) {
  Route& route = draft.route;
  route.to = destination(draft, entry);
  network.require_vrf(route.vrf, entry.line_of("vrf"));
  const bool leads_somewhere = !draft.via.empty() || draft.interface != nullptr;
  if (route.type == RouteType::unicast && !leads_somewhere) {
    throw Mistake(entry.line, "the route to {} leads nowhere; add 'via' or 'interface'", route.to);
  }
  if (route.type != RouteType::unicast && leads_somewhere) {
    throw Mistake(entry.line_of("type"),
                  "a route that drops packets has no next hop; remove 'via' and 'interface'");
  }
  if (route.metric == 0 && network.has_subnet(route.vrf, route.to)) {
    throw Mistake(entry.line_of("to"),
                  "{} is an interface's subnet, so it has a route; remove this one or give it a "
                  "metric",
                  route.to);
  }
  route.next_hops = next_hops(draft, network);
  return std::move(route);
}

// What Linux asks of a route's next hop. The engine's own table asks less.
class HostLink {
 public:
  HostLink(const Interface& interface, std::optional<uint16_t> mtu) : mtu_(mtu) {
    for (const IpPrefix& address : interface.addresses) {
      // Linux makes no route to a subnet that starts at 0.0.0.0.
      if (!address.network().address.is_unspecified()) add_on_link(address.network());
    }
  }

  void add_on_link(const IpPrefix& prefix) {
    if (prefix.address.is_v4()) on_link_[prefix.length].insert(prefix);
  }

  void check(const Route& route, const NextHop& hop, const Value& entry) const {
    if (!route.to.address.is_v4() && mtu_.value_or(least_ipv6_mtu) < least_ipv6_mtu) {
      throw Mistake(
          entry.line_of("interface"),
          "the mtu of '{}' is too small for IPv6; give it at least {}, or remove this route",
          hop.interface, least_ipv6_mtu);
    }
    if (!hop.gateway || !hop.gateway->is_v4()) return;
    for (const auto& [length, prefixes] : on_link_) {
      if (prefixes.contains(IpPrefix{*hop.gateway, length}.network())) return;
    }
    throw Mistake(entry.line_of("via"),
                  R"(Linux would not find next hop {0} on '{1}'; check the prefix lengths of its )"
                  R"(addresses, or add a [[route]] with to = "{0}" and interface = "{1}")",
                  *hop.gateway, hop.interface);
  }

 private:
  std::optional<uint16_t> mtu_;
  std::map<uint8_t, std::set<IpPrefix>> on_link_;  // of IPv4, by length
};

// A route goes to Linux if all its interfaces are there. A shared NIC has addresses and an MTU that
// the file does not show.
void check_for_host(std::span<const Route> routes, std::span<const Value> entries,
                    const Network& network, const Config& config) {
  std::map<std::string_view, HostLink> links;
  for (const auto& one : config.infiniband) links.try_emplace(one.name, one, one.mtu);
  for (const auto& one : config.ethernet) {
    if (!one.share) links.try_emplace(one.name, one, one.mtu);
  }
  for (const Route& route : routes) {
    if (route.next_hops.empty() || route.next_hops[0].gateway) continue;
    const auto link = links.find(route.next_hops[0].interface);
    if (link != links.end()) link->second.add_on_link(route.to);
  }
  const auto is_on_host = [&](const NextHop& hop) {
    return network.find(hop.interface)->interface.host;
  };
  for (size_t i = 0; i < routes.size(); ++i) {
    if (!std::ranges::all_of(routes[i].next_hops, is_on_host)) continue;
    for (const NextHop& hop : routes[i].next_hops) {
      const auto link = links.find(hop.interface);
      if (link != links.end()) link->second.check(routes[i], hop, entries[i]);
    }
  }
}

}  // namespace

TableReference route_reference() { return route_schema().reference(); }

std::vector<Route> read_routes(const Value& root, const Network& network, const Config& config) {
  std::vector<Route> routes;
  std::map<std::tuple<IpPrefix, uint32_t, std::string>, uint32_t> lines;
  route_schema().read(root, [&](Draft draft, const Value& entry) {
    const Route& route = routes.emplace_back(resolve(std::move(draft), entry, network));
    const uint32_t line = entry.line_of("to");
    const auto [first, is_new] = lines.try_emplace({route.to, route.metric, route.vrf}, line);
    if (!is_new) {
      throw Mistake(line,
                    "line {} has a route to {} already; list the next hops in one via, or give "
                    "this route another metric",
                    first->second, route.to);
    }
  });
  check_for_host(routes, checked_entries(root, route_reference()), network, config);
  return routes;
}

}  // namespace ipoib::config
