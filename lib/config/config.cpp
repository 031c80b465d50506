#include "config/config.hpp"

#include <array>
#include <fstream>

#include "base/printable.hpp"
#include "config/interfaces.hpp"
#include "config/routes.hpp"
#include "config/rules.hpp"
#include "config/schema.hpp"
#include "config/services.hpp"
#include "config/values.hpp"

namespace ipoib::config {
namespace {

Schema<Engine> engine_schema() {
  return {"[engine]",
          {{{"polling", "`adaptive`, `constant`", "`adaptive`",
             "`adaptive` workers sleep when idle. `constant` ones never do."},
            [](Engine& to, const Value& value) {
              to.polling = Polling(read_keyword(value, {"adaptive", "constant"}));
            }},
           {{"host_path", "`automatic`, `virtio-user`, `tap`", "`automatic`",
             "How packets reach Linux. `automatic` is virtio-user where there is vhost-net, and "
             "TAP elsewhere."},
            [](Engine& to, const Value& value) {
              to.host_path = HostPath(read_keyword(value, {"automatic", "virtio-user", "tap"}));
            }},
           {{"policing", "boolean", "`true`",
             "Whether floods of ARP, or of packets for the host, are [shed](policy.md#floods)."},
            [](Engine& to, const Value& value) { to.policing = read_boolean(value); }},
           {{"netfilter", "`follow`, `bypass`", "`follow`",
             "Whether transit obeys the host's nftables and iptables rules. With `bypass`, only "
             "what goes by way of Linux for another reason does."},
            [](Engine& to, const Value& value) {
              to.netfilter = Netfilter(read_keyword(value, {"follow", "bypass"}));
            }}}};
}

Schema<Metrics> metrics_schema() {
  return {
      "[metrics]",
      {{{"enabled", "boolean", "`true`", "Whether [metrics](monitoring.md) are served by HTTP."},
        [](Metrics& to, const Value& value) { to.enabled = read_boolean(value); }},
       {{"address", "address", "`127.0.0.1`",
         "Where to listen. Whoever can reach it can read them."},
        [](Metrics& to, const Value& value) {
          const auto address = IpAddress::parse(read_text(value));
          if (!address || address->is_multicast()) {
            throw Mistake(value.line,
                          R"({} is not an address to listen on; write one alone, as in "::1")",
                          quote(value.text));
          }
          to.address = *address;
        }},
       {{"port", "1 to 65535", "`9917`, if it is free", "The TCP port."},
        [](Metrics& to, const Value& value) { to.port = read_number(value, 1, UINT16_MAX); }}}};
}

Config read_config(const Value& root) {
  check_tables(root);
  Config config;
  const Network network = read_interfaces(root, config);
  read_services(root, network, config);
  config.routes = read_routes(root, network, config);
  config.rules = read_rules(root, network);
  engine_schema().read(root, [&](Engine engine, const Value&) { config.engine = engine; });
  metrics_schema().read(root, [&](Metrics metrics, const Value& entry) {
    if (metrics.enabled && is_ipv6_link_local(metrics.address)) {
      throw Mistake(
          entry.line_of("address"),
          R"({} is link-local, so it could be on any link; give another address, or "::")",
          metrics.address);
    }
    config.metrics = metrics;
  });
  return config;
}

}  // namespace

std::vector<TableReference> key_reference() {
  return {infiniband_reference(), ethernet_reference(),        route_reference(),
          proxy_arp_reference(),  dhcp_relay_reference(),      multicast_proxy_reference(),
          rule_reference(),       engine_schema().reference(), metrics_schema().reference()};
}

Config parse(std::string_view text, std::string_view file_name) {
  try {
    return read_config(parse_document(text));
  } catch (const Mistake& mistake) {
    throw Error("{}:{}", printable(file_name), mistake.what());
  }
}

Config load(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  std::array<char, 65536> block;
  // A pipe or a device has no size to ask for, and may have no end.
  while (file && text.size() <= max_file_size) {
    file.read(block.data(), block.size());
    text.append(block.data(), file.gcount());
  }
  if (!file && !file.eof()) {
    const std::string cause = error_text();
    throw Error("{}: cannot read the file: {}; check its path and permissions", printable(path),
                cause);
  }
  return parse(text, path);
}

Config defaults() {
  Config config;
  config.infiniband.emplace_back().name = "ipoib0";
  return config;
}

}  // namespace ipoib::config
