#include "config/services.hpp"

#include <algorithm>

#include "config/schema.hpp"
#include "config/values.hpp"

namespace ipoib::config {
namespace {

Schema<ProxyArp> proxy_arp_schema() {
  return {"[[proxy_arp]]",
          {{{"interfaces", "two names", required,
             "An InfiniBand and an Ethernet interface. Each subnet in which both have an address "
             "spans the two links."},
            read_later}}};
}

void read_servers(DhcpRelay& relay, const Value& value) {
  for (const Value& item : read_list(value, max_dhcp_servers)) {
    const auto address = IpAddress::parse(read_text(item));
    if (!address || !address->is_v4() || !address->is_unicast()) {
      throw Mistake(item.line,
                    R"({} is not a server's IPv4 address; write each alone, as in ["192.0.2.9"])",
                    quote(item.text));
    }
    if (std::ranges::count(relay.servers, *address) != 0) {
      throw Mistake(item.line, "server {} is given twice; remove one", *address);
    }
    relay.servers.push_back(*address);
  }
  if (relay.servers.empty()) throw Mistake(value.line, "the relay has no server; add an address");
}

Schema<DhcpRelay> dhcp_relay_schema() {
  return {"[[dhcp_relay]]",
          {{{"interface", "name", required, "Where the clients are."}, read_later},
           {{"servers", "list of IPv4 addresses", required,
             "Each gets every request, by the routes of the interface's VRF."},
            read_servers}}};
}

void read_groups(MulticastProxy& proxy, const Value& value) {
  for (const Value& item : read_list(value, max_group_ranges)) {
    const auto group = IpAddress::parse(read_text(item));
    const auto range = group ? IpPrefix::host(*group) : IpPrefix::parse(read_text(item));
    if (!range || !range->network().address.is_multicast()) {
      throw Mistake(
          item.line,
          R"({} is not a range of groups; write one such as "239.1.0.0/16" or "ff05::/16")",
          quote(item.text));
    }
    proxy.groups.push_back(range->network());
  }
  if (proxy.groups.empty()) {
    throw Mistake(value.line, "no group would be routed; list some, or remove 'groups' for all");
  }
}

Schema<MulticastProxy> multicast_proxy_schema() {
  return {
      "[[multicast_proxy]]",
      {{{"upstream", "name", required,
         "The interface towards other multicast routers, where the gateway acts as a listener."},
        read_later},
       {{"downstream", "list of names", required,
         "The interfaces where it acts as the router. All are in the upstream one's VRF."},
        read_later},
       {{"groups", "list of prefixes", "all wider than one link", "The groups to route."},
        read_groups}}};
}

// The interfaces that one kind of table has named so far.
class Claims {
 public:
  Claims(const Network& network, std::string_view table) : network_(network), table_(table) {}

  const Interface& take(const Value& name) {
    const Interface& interface = network_.named(name);
    const auto [first, is_new] = lines_.try_emplace(interface.name, name.line);
    if (!is_new) {
      throw Mistake(name.line, "'{}' is in a {} already, on line {}; name it only once",
                    interface.name, table_, first->second);
    }
    return interface;
  }

 private:
  const Network& network_;
  std::string_view table_;
  std::map<std::string, uint32_t> lines_;
};

std::span<const Value> pair_of(const Value& entry) {
  const auto names = read_list(*entry.find("interfaces"), max_interfaces);
  if (names.size() == 2) return names;
  throw Mistake(entry.line_of("interfaces"),
                R"(proxy ARP joins two interfaces; name both, as in ["fabric0", "uplink0"])");
}

ProxyArp resolve_pair(const Value& entry, const Config& config, const Network& network,
                      Claims& claims) {
  const auto is_ethernet = [&](const Interface* interface) {
    return std::ranges::count(config.ethernet, interface->name, &Interface::name) != 0;
  };
  const uint32_t line = entry.line_of("interfaces");
  const Interface* infiniband = &claims.take(pair_of(entry)[0]);
  const Interface* ethernet = &claims.take(pair_of(entry)[1]);
  if (is_ethernet(infiniband) == is_ethernet(ethernet)) {
    throw Mistake(line, "'{}' and '{}' are of one kind; name one InfiniBand and one Ethernet",
                  infiniband->name, ethernet->name);
  }
  if (is_ethernet(infiniband)) std::swap(infiniband, ethernet);
  require_one_vrf(*infiniband, *ethernet, line);
  std::set<IpPrefix> subnets;
  for (const IpPrefix& address : infiniband->addresses) {
    if (network.is_shared(infiniband->vrf, address.network())) subnets.insert(address.network());
  }
  if (subnets.empty()) {
    throw Mistake(line, "'{}' and '{}' have no subnet in common; give both an address in it",
                  infiniband->name, ethernet->name);
  }
  return {infiniband->name, ethernet->name, {subnets.begin(), subnets.end()}};
}

void check_relay(const DhcpRelay& relay, const Interface& interface, const Value& entry,
                 const Network& network) {
  const auto is_v4 = [](const IpPrefix& own) { return own.address.is_v4(); };
  if (!interface.host && std::ranges::none_of(interface.addresses, is_v4)) {
    throw Mistake(entry.line_of("interface"),
                  "'{}' has no IPv4 address for the servers to answer; add one", interface.name);
  }
  for (const IpAddress& server : relay.servers) {
    const Interface* attached = network.attached_to(interface.vrf, server);
    if (attached == nullptr || !network.is_local(*attached, server)) continue;
    throw Mistake(entry.line_of("servers"),
                  "{} is the own or broadcast address of '{}'; give the server's", server,
                  attached->name);
  }
}

}  // namespace

TableReference proxy_arp_reference() { return proxy_arp_schema().reference(); }
TableReference dhcp_relay_reference() { return dhcp_relay_schema().reference(); }
TableReference multicast_proxy_reference() { return multicast_proxy_schema().reference(); }

Network::Partners read_partners(const Value& root) {
  Network::Partners partners;
  for (const Value& entry : checked_entries(root, proxy_arp_reference())) {
    const auto names = pair_of(entry);
    partners.emplace(read_text(names[0]), read_text(names[1]));
    partners.emplace(read_text(names[1]), read_text(names[0]));
  }
  return partners;
}

void read_services(const Value& root, const Network& network, Config& config) {
  Claims paired(network, "[[proxy_arp]]");
  for (const Value& entry : checked_entries(root, proxy_arp_reference())) {
    config.proxy_arp.push_back(resolve_pair(entry, config, network, paired));
  }
  Claims relaying(network, "[[dhcp_relay]]");
  dhcp_relay_schema().read(root, [&](DhcpRelay relay, const Value& entry) {
    const Interface& interface = relaying.take(*entry.find("interface"));
    relay.interface = interface.name;
    check_relay(relay, interface, entry, network);
    config.dhcp_relays.push_back(std::move(relay));
  });
  Claims routing(network, "[[multicast_proxy]]");
  multicast_proxy_schema().read(root, [&](MulticastProxy proxy, const Value& entry) {
    const Interface& upstream = routing.take(*entry.find("upstream"));
    proxy.upstream = upstream.name;
    for (const Value& name : read_list(*entry.find("downstream"), max_interfaces)) {
      const Interface& downstream = routing.take(name);
      require_one_vrf(downstream, upstream, name.line);
      proxy.downstream.push_back(downstream.name);
    }
    if (proxy.downstream.empty()) {
      throw Mistake(entry.line_of("downstream"), "nothing is downstream; name an interface");
    }
    std::ranges::sort(proxy.downstream);
    config.multicast_proxies.push_back(std::move(proxy));
  });
}

}  // namespace ipoib::config
