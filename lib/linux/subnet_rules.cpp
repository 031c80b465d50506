#include "linux/subnet_rules.hpp"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <utility>

#include "linux/pass.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib::kernel {
namespace {

constexpr uint32_t first_interface_table = 730'000'000;

uint32_t table_of(int ifindex) { return first_interface_table + ifindex; }

Route on_link_route(int ifindex, const IpAddress& source) {
  // IPv6 finds the source by itself, and refuses one that is still tentative.
  constexpr uint32_t default_ipv6_metric = 1024;
  return {.metric = source.is_v4() ? 0 : default_ipv6_metric,
          .hops = {{.ifindex = ifindex}},
          .source = source.is_v4() ? std::optional(source) : std::nullopt};
}

// By prefix length, in the order in which they apply. Where several kernel addresses share a
// subnet, some repeat.
auto rules_for(const std::set<SharedSubnet>& subnets) {
  std::multimap<uint8_t, Rule, std::greater<>> rules;
  const auto for_each = [&](const auto& make) {
    for (const SharedSubnet& shared : subnets) rules.emplace(shared.subnet.length, make(shared));
  };
  for_each([](auto& s) { return Rule{.to = s.subnet, .only_longer_prefixes = true}; });
  for_each([](auto& s) { return Rule{s.subnet, table_of(s.kernel), s.kernel_address}; });
  // An rdma_cm lookup without a source differs from a socket's only in having no IP protocol.
  for (const uint8_t protocol : {ip_protocol::tcp, ip_protocol::udp, ip_protocol::sctp,
                                 ip_protocol::icmp, ip_protocol::icmpv6}) {
    for_each([&](auto& s) {
      return Rule{.to = s.subnet, .table = table_of(s.host), .ip_protocol = protocol};
    });
  }
  for_each([](auto& s) {
    return Rule{.to = s.subnet,
                .table = table_of(s.kernel),
                .from = s.kernel_address,
                .without_source = true};
  });
  for_each([](auto& s) { return Rule{s.subnet, table_of(s.host)}; });
  return rules;
}

std::set<SharedSubnet> shared_subnets_of(const Pass& pass) {
  KernelIpoib view;
  std::vector<EngineLink> links;
  for (auto [name, link] : pass.wanted.ipoib) {
    const Netdev* host = name.empty() ? nullptr : pass.link(name);
    link.ifindex = host != nullptr ? host->ifindex() : 0;
    links.push_back(link);
  }
  view.set_engine_links(links);
  for (const auto& [name, netdev] : pass.inventory) {
    view.on_link(netdev.link);
    for (const auto& [address, protocol] : netdev.addresses) {
      view.on_address(netdev.ifindex(), address, true);
    }
  }
  return view.shared_subnets();
}

}  // namespace

std::map<RouteKey, Route> subnet_routes(const std::set<SharedSubnet>& subnets) {
  std::map<RouteKey, Route> routes;
  // Of several addresses, the lowest is the source.
  for (const SharedSubnet& shared : subnets) {
    routes.emplace(RouteKey{table_of(shared.host), shared.subnet},
                   on_link_route(shared.host, shared.host_address));
    routes.emplace(RouteKey{table_of(shared.kernel), shared.subnet},
                   on_link_route(shared.kernel, shared.kernel_address));
  }
  return routes;
}

bool is_subnet_table(uint32_t table) { return table >= first_interface_table; }

void mend_subnet_rules(Pass& pass) {
  pass.shared_subnets = shared_subnets_of(pass);
  std::vector<Rule> rules;
  std::set<IpPrefix> subnets;
  for (const auto& [length, rule] : rules_for(pass.shared_subnets)) {
    if (std::ranges::count(rules, rule) == 0) rules.push_back(rule);
    subnets.insert(rule.to);
  }
  std::vector<IpPrefix> listed = read_own_rules();
  if (pass.has_other_owner()) {
    std::erase_if(listed, [&](const IpPrefix& to) {
      return !subnets.contains(to) && !pass.claims.subnets.contains(to);
    });
  }
  pass.attempt([&] {
    const auto add_missing = [&] {
      return std::ranges::count_if(rules,
                                   [&](const Rule& rule) { return pass.links.add_rule(rule); });
    };
    pass.claims.subnets = subnets;
    if (listed.size() == rules.size() && add_missing() == 0) return;
    // The order of rules is that of their adding, so all go.
    subnets.insert(listed.begin(), listed.end());
    for (const IpPrefix& to : subnets) pass.links.remove_rules(to);
    add_missing();
  });
}

}  // namespace ipoib::kernel
