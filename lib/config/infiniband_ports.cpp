#include "config/infiniband_ports.hpp"

#include <algorithm>

#include "config/values.hpp"

namespace ipoib::config {
namespace {

struct NamedPort {
  PortSelector selector;  // equal ones are one port, on any machine where both are found
  std::string_view device_key;
  std::string_view port_key;
};

// Its own port, and its backup if the file alone tells which that is.
std::vector<NamedPort> named_ports(const InfinibandInterface& interface) {
  std::vector<NamedPort> ports{{interface.selector, "device", "port"}};
  if (interface.backup) {
    PortSelector backup = *interface.backup;
    const std::string& own = interface.selector.device;
    // A GUID names a port and not its device.
    if (backup.device.empty() && !own.starts_with("0x")) backup.device = own;
    if (!backup.device.empty()) ports.push_back({backup, "backup_device", "backup_port"});
  }
  for (NamedPort& port : ports) {
    if (!port.selector.device.empty()) port.selector.port = port.selector.port.value_or(1);
  }
  return ports;
}

bool share_a_port(const InfinibandInterface& one, const InfinibandInterface& other) {
  const std::vector<NamedPort> ports = named_ports(one);
  const std::vector<NamedPort> others = named_ports(other);
  return std::ranges::find_first_of(ports, others, {}, &NamedPort::selector,
                                    &NamedPort::selector) != ports.end();
}

void check_backup(const InfinibandInterface& interface, const Value& entry) {
  if (!interface.backup) return;
  const std::vector<NamedPort> ports = named_ports(interface);
  if (ports.size() == 2 ? ports[0].selector == ports[1].selector
                        : interface.backup->port == interface.selector.port) {
    throw Mistake(
        entry.line_of(interface.backup->port ? "backup_port" : "backup_device"),
        "the backup of '{}' is its own port; name another in backup_device or backup_port",
        interface.name);
  }
}

void check_neighbour(const InfinibandInterface& interface, const Value& entry,
                     const InfinibandInterface& other, uint32_t other_line) {
  const bool is_shared = share_a_port(interface, other);
  // With no device either, an omitted port is nearly always port 1.
  const bool has_same_selector =
      other.selector.device == interface.selector.device &&
      other.selector.port.value_or(1) == interface.selector.port.value_or(1);
  if (other.pkey == interface.pkey && (is_shared || has_same_selector)) {
    throw Mistake(entry.line_of("pkey"),
                  "partition {} (also written {}) is on this port already, as '{}' on line {}; "
                  "change pkey, or list all the addresses on one interface",
                  interface.pkey, interface.pkey.as_full_member(), other.name, other_line);
  }
  if (is_shared && interface.queues.kind != other.queues.kind &&
      interface.queues.kind != Queues::automatic && other.queues.kind != Queues::automatic) {
    throw Mistake(entry.line_of("queues"),
                  "'{}' and '{}' on line {} share a port, but differ in queues; give both the same",
                  interface.name, other.name, other_line);
  }
}

void check_embedded_port(const NamedPort& port, const Value& entry) {
  const std::string& device = port.selector.device;
  const uint64_t number = parse_number(device.substr(4), 10).value_or(embedded_devices);
  if (number >= embedded_devices || device != fmt::format("soft{}", number)) {
    throw Mistake(entry.line_of(port.device_key),
                  "the embedded fabric has no {}; choose from soft0 to soft{}", quote(device),
                  embedded_devices - 1);
  }
  if (port.selector.port != 1) {
    throw Mistake(entry.line_of(port.port_key),
                  "{} has only port 1; remove {}, or name another device", device, port.port_key);
  }
}

void check_embedded_totals(const InfinibandInterface& interface, const Value& entry,
                           std::span<const InfinibandInterface> earlier) {
  std::set<Pkey> partitions{default_pkey, interface.pkey};
  size_t hosts = interface.embedded_hosts;
  for (const InfinibandInterface& other : earlier) {
    if (other.selector.is_embedded()) partitions.insert(other.pkey);
    hosts += other.embedded_hosts;
  }
  if (partitions.size() > 1 + max_embedded_partitions) {
    throw Mistake(entry.line_of("pkey"),
                  "the embedded fabric has room for {} partitions besides the default one; remove "
                  "some",
                  max_embedded_partitions);
  }
  if (hosts > max_embedded_hosts) {
    throw Mistake(entry.line_of("embedded_hosts"),
                  "these make {} embedded hosts in all; ask for at most {}", hosts,
                  max_embedded_hosts);
  }
}

}  // namespace

void check_ports(const InfinibandInterface& interface, const Value& entry,
                 std::span<const InfinibandInterface> earlier, const Network& network) {
  check_backup(interface, entry);
  for (const NamedPort& port : named_ports(interface)) {
    if (port.selector.is_embedded()) check_embedded_port(port, entry);
  }
  for (const InfinibandInterface& other : earlier) {
    check_neighbour(interface, entry, other, network.find(other.name)->line);
  }
  if (interface.selector.is_embedded()) check_embedded_totals(interface, entry, earlier);
}

}  // namespace ipoib::config
