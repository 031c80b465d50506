#include "bench/traffic/ports.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/printable.hpp"

namespace ipoib::bench {
namespace {

std::string setting(std::string_view key, std::string_view value) {
  if (value.empty()) return {};
  std::string line = fmt::format("{} = \"", key);
  for (const char letter : printable(value)) {
    if (letter == '"' || letter == '\\') line += '\\';
    line += letter;
  }
  return line + "\"\n";
}

void check_kind(const PortOptions& port) {
  if (port.infiniband.empty() == port.ethernet.empty()) {
    throw Error("give one of {0}ib DEVICE and {0}ethernet DEVICE", port.prefix);
  }
  if (port.infiniband.empty() && !(port.port + port.pkey + port.mode + port.queues).empty()) {
    throw Error("{0}port, {0}pkey, {0}mode and {0}queues are for {0}ib, not {0}ethernet",
                port.prefix);
  }
  if (port.ethernet.empty() && !port.vlan.empty()) {
    throw Error("{0}vlan is for {0}ethernet, not {0}ib", port.prefix);
  }
  if (port.addresses.empty()) {
    throw Error("give the port an unused address, as in {}address 192.0.2.2/24", port.prefix);
  }
}

// Goes through the configuration parser, so that a value has the same meaning and checks.
std::string toml_of(const PortOptions& port) {
  check_kind(port);
  std::string addresses;
  std::string routes;
  for (const Family family : {Family::ipv4, Family::ipv6}) {
    const std::optional<IpPrefix> own = port.address(family);
    if (own) addresses += fmt::format("\"{}\",", *own);
    const auto gateway = address_among(port.gateways, family, port.prefix + "gateway");
    if (!gateway) continue;
    const bool is_scoped = family == Family::ipv6 && gateway->is_link_local();
    if (!own || !(is_scoped || own->contains(*gateway))) {
      throw Error("{0}gateway {1} is on the subnet of no {0}address", port.prefix, *gateway);
    }
    routes += "[[route]]\n" + setting("to", "default") + setting("via", to_string(*gateway)) +
              setting("interface", port.name) + setting("vrf", port.name + "-vrf");
  }
  return fmt::format("[[{}]]\nhost = false\naddresses = [{}]\n",
                     port.ethernet.empty() ? "infiniband" : "ethernet", addresses) +
         setting("name", port.name) + setting("vrf", port.name + "-vrf") +
         setting("device", port.infiniband + port.ethernet) + setting("port", port.port) +
         setting("pkey", port.pkey) + setting("mode", port.mode) + setting("queues", port.queues) +
         setting("vlan", port.vlan) + setting("mtu", port.mtu) + routes;
}

config::Config parse(const PortOptions& port) {
  const std::string toml = toml_of(port);
  try {
    return config::parse(toml, "options");
  } catch (const Error& error) {
    const std::string_view with_line = error.what();
    throw Error("the {} port:{}", port.name, with_line.substr(with_line.find(' ')));
  }
}

bool shares_a_link(const config::Config& config) {
  const auto& ib = config.infiniband;
  const auto& ethernet = config.ethernet;
  return (ib.size() == 2 && ib[0].selector == ib[1].selector && ib[0].pkey == ib[1].pkey) ||
         (ethernet.size() == 2 && ethernet[0].device == ethernet[1].device &&
          ethernet[0].vlan == ethernet[1].vlan);
}

}  // namespace

bool PortOptions::is_given() const {
  return !(infiniband + ethernet + port + pkey + mode + vlan + mtu).empty() || !addresses.empty() ||
         !gateways.empty();
}

std::optional<IpPrefix> PortOptions::address(Family family) const {
  std::optional<IpPrefix> found;
  for (const std::string& text : addresses) {
    const std::optional<IpPrefix> parsed = IpPrefix::parse(text);
    if (!parsed) {
      throw Error("{}address {} is not an address with its subnet, such as 192.0.2.2/24", prefix,
                  text);
    }
    if (parsed->address.family() != family) continue;
    if (found) throw Error("{}address takes one address of each IP version", prefix);
    found = parsed;
  }
  return found;
}

IpAddress PortOptions::next_hop(const IpAddress& destination) const {
  const Family family = destination.family();
  const IpPrefix own = address(family).value();
  if (own.address == destination) throw Error("both ends have the address {}", destination);
  if (own.contains(destination)) return destination;
  if (const auto gateway = address_among(gateways, family, prefix + "gateway")) return *gateway;
  throw Error("{} is not on the subnet of {}: add {}gateway", destination, own, prefix);
}

std::optional<IpAddress> address_among(std::span<const std::string> texts, Family family,
                                       std::string_view option) {
  std::optional<IpAddress> found;
  for (const std::string& text : texts) {
    const std::optional<IpAddress> parsed = IpAddress::parse(text);
    if (!parsed || !parsed->is_unicast()) {
      throw Error("{} {} is not a host's address, such as 192.0.2.1", option, text);
    }
    if (parsed->family() != family) continue;
    if (found) throw Error("{} takes one address of each IP version", option);
    found = parsed;
  }
  return found;
}

config::Config configuration_for(std::span<const PortOptions> ports) {
  config::Config all;
  for (const PortOptions& port : ports) {
    const config::Config one = parse(port);
    std::ranges::copy(one.infiniband, std::back_inserter(all.infiniband));
    std::ranges::copy(one.ethernet, std::back_inserter(all.ethernet));
    std::ranges::copy(one.routes, std::back_inserter(all.routes));
  }
  if (shares_a_link(all)) {
    throw Error("near and far are one link: give them different devices, P_Keys or VLANs");
  }
  return all;
}

}  // namespace ipoib::bench
