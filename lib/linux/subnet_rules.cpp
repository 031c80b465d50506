#include "linux/subnet_rules.hpp"

#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <utility>

#include "base/log.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib::kernel {
namespace {

constexpr uint32_t first_interface_table = 730'000'000;

uint32_t table_of(int ifindex) { return first_interface_table + ifindex; }

Route on_link_route(int ifindex, const IpAddress& source) {
  // IPv6 finds the source by itself, and refuses one that is still tentative.
  return {.hops = {{.ifindex = ifindex}},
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

}  // namespace

SubnetRules::~SubnetRules() {
  try {
    clear();
  } catch (const std::exception& error) {
    log::write(log::Level::warning, error.what());
  }
}

void SubnetRules::clear() {
  for (const SharedSubnet& shared : std::exchange(subnets_, {})) {
    links_.remove_rules(shared.subnet);
    links_.remove_route(table_of(shared.host), shared.subnet);
    links_.remove_route(table_of(shared.kernel), shared.subnet);
  }
}

void SubnetRules::set(const std::set<SharedSubnet>& subnets) {
  if (subnets != subnets_) {
    // The order of rules is that of their adding, so all go, with any that a killed process left.
    subnets_.insert(subnets.begin(), subnets.end());
    clear();
    subnets_ = subnets;
  }
  // Backwards, so that of several addresses the lowest ends up as the source.
  for (const auto& shared : std::views::reverse(subnets)) {
    links_.add_route(table_of(shared.host), shared.subnet,
                     on_link_route(shared.host, shared.host_address));
    links_.add_route(table_of(shared.kernel), shared.subnet,
                     on_link_route(shared.kernel, shared.kernel_address));
  }
  for (const auto& [length, rule] : rules_for(subnets)) links_.add_rule(rule);
}

}  // namespace ipoib::kernel
