#include "config/sharing.hpp"

#include <algorithm>

#include "config/interfaces.hpp"
#include "config/schema.hpp"
#include "config/services.hpp"
#include "config/values.hpp"

namespace ipoib::config {
namespace {

// IFNAMSIZ, less the NUL. A PCI address has a colon, and devargs a comma or an equals sign.
bool may_name_kernel_interface(std::string_view device) {
  return device.size() <= 15 && device.find_first_of(":,=/") == std::string_view::npos;
}

// A key may hold one value or a list. Whoever reads it refuses anything else.
std::span<const Value> values_under(const Value& entry, std::string_view key) {
  const Value* value = entry.find(key);
  if (value == nullptr) return {};
  return value->kind == Value::Kind::list ? std::span(value->items) : std::span(value, 1);
}

void refuse_service(const Value& root, const Config& config, const TableReference& table,
                    std::initializer_list<std::string_view> keys, std::string_view traffic) {
  for (const Value& entry : checked_entries(root, table)) {
    for (const std::string_view key : keys) {
      for (const Value& name : values_under(entry, key)) {
        if (name.kind != Value::Kind::scalar || !is_shared_nic(config, read_text(name))) continue;
        throw Mistake(name.line,
                      "'{}' is shared, so {} there stays with the kernel; remove this {}, or give "
                      "the engine a NIC of its own",
                      read_text(name), traffic, table.header);
      }
    }
  }
}

// A server answers to one of the machine's own addresses, and on a shared NIC that is the kernel's.
void check_relay_servers(const Value& root, const Config& config, const Network& network) {
  for (const Value& entry : checked_entries(root, dhcp_relay_reference())) {
    if (!network.named(*entry.find("interface")).vrf.empty()) continue;
    for (const Value& server : values_under(entry, "servers")) {
      const auto address = IpAddress::parse(read_text(server));
      if (!address) continue;
      const Interface* attached = network.attached_to("", *address);
      if (attached != nullptr && !is_shared_nic(config, attached->name)) continue;
      throw Mistake(server.line,
                    "the answers of {} could come by the shared NIC, where the kernel would get "
                    "them; use a server on the subnet of another interface, or run a relay on the "
                    "host",
                    *address);
    }
  }
}

}  // namespace

bool is_shared_nic(const Config& config, std::string_view name) {
  return std::ranges::any_of(config.ethernet, [&](const EthernetInterface& interface) {
    return interface.share && interface.name == name;
  });
}

void check_shared_keys(const EthernetInterface& interface, const Value& entry) {
  const auto refuse_if = [&](bool is_wrong, std::string_view key, std::string_view reason) {
    if (is_wrong) throw Mistake(entry.line_of(key), "with share, {}", reason);
  };
  refuse_if(!interface.members.empty(), "members",
            "the engine cannot run a bond; give one kernel interface as device, or remove share");
  refuse_if(!may_name_kernel_interface(interface.device), "device",
            R"(the device must be a kernel interface; give its name, such as "eth0")");
  refuse_if(interface.vlan.has_value(), "vlan",
            "tagged frames stay with the kernel; remove vlan or share");
  refuse_if(entry.find("mtu") != nullptr, "mtu",
            "the MTU is the kernel's; remove mtu, and set it with `ip link`");
  refuse_if(!interface.vrf.empty(), "vrf", "the NIC stays in the default VRF; remove vrf or share");
  refuse_if(!interface.host, "host", "the NIC is the host's own; remove host or share");
}

void check_sharing(const Value& root, const Config& config, const Network& network) {
  if (std::ranges::none_of(config.ethernet, &EthernetInterface::share)) return;
  const auto entries = checked_entries(root, infiniband_reference());
  for (size_t i = 0; i < entries.size(); ++i) {
    const InfinibandInterface& interface = config.infiniband[i];
    if (interface.host || !interface.vrf.empty()) continue;
    throw Mistake(entries[i].line_of("host"),
                  "'{}' has no host interface, so its hosts could not reach the shared NIC's "
                  "addresses; remove host = false, or share",
                  interface.name);
  }
  refuse_service(root, config, proxy_arp_reference(), {"interfaces"}, "address resolution");
  refuse_service(root, config, multicast_proxy_reference(), {"upstream", "downstream"},
                 "multicast");
  refuse_service(root, config, dhcp_relay_reference(), {"interface"}, "DHCP");
  check_relay_servers(root, config, network);
}

}  // namespace ipoib::config
