#include "config/interfaces.hpp"

#include <algorithm>

#include "config/devices.hpp"
#include "config/infiniband_ports.hpp"
#include "config/schema.hpp"
#include "config/services.hpp"
#include "config/sharing.hpp"
#include "config/values.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib::config {
namespace {

PortSelector& backup_of(InfinibandInterface& interface) {
  return interface.backup ? *interface.backup : interface.backup.emplace();
}

constexpr uint16_t least_ipv4_mtu = 68;
constexpr uint16_t largest_datagram_mtu = largest_link_mtu - sizeof(IpoibHeader);
constexpr uint16_t largest_connected_mtu = 65520;

void read_addresses(Interface& interface, const Value& value) {
  for (const Value& item : read_list(value, max_addresses)) {
    const IpPrefix prefix = read_interface_address(item);
    if (std::ranges::count(interface.addresses, prefix.address, &IpPrefix::address) != 0) {
      throw Mistake(item.line, "address {} is given twice; remove one", prefix.address);
    }
    interface.addresses.push_back(prefix);
  }
}

uint16_t read_mtu(const Interface& interface, const Value& value, uint16_t largest) {
  const auto mtu = uint16_t(read_number(value, least_ipv4_mtu, largest));
  const auto is_ipv6 = [](const IpPrefix& prefix) { return !prefix.address.is_v4(); };
  if (mtu < least_ipv6_mtu && std::ranges::any_of(interface.addresses, is_ipv6)) {
    throw Mistake(value.line,
                  "mtu {} is too small for IPv6; give at least {}, or remove the IPv6 addresses",
                  mtu, least_ipv6_mtu);
  }
  return mtu;
}

void read_infiniband_mtu(InfinibandInterface& interface, const Value& value) {
  const uint64_t number = parse_number(read_text(value), 10).value_or(0);
  if (const uint16_t bytes = number <= largest_mtu_code ? mtu_bytes(number) : 0; bytes != 0) {
    throw Mistake(value.line,
                  "mtu {} is OpenSM's code for {} bytes; write {}, which leaves room for the IPoIB "
                  "header, or remove mtu to follow the broadcast group",
                  number, bytes, bytes - sizeof(IpoibHeader));
  }
  const bool is_datagram = interface.mode == Mode::datagram;
  if (is_datagram && number > largest_datagram_mtu) {
    throw Mistake(value.line,
                  "mtu {} is too large for datagram mode, where {} bytes hold the IPoIB header "
                  R"(too; give at most {}, or set mode = "connected")",
                  number, largest_link_mtu, largest_datagram_mtu);
  }
  interface.mtu =
      read_mtu(interface, value, is_datagram ? largest_datagram_mtu : largest_connected_mtu);
}

void check_room_for_hosts(const InfinibandInterface& interface, Family family, uint32_t line) {
  const auto own = std::ranges::find(
      interface.addresses, family, [](const IpPrefix& prefix) { return prefix.address.family(); });
  if (own == interface.addresses.end()) return;
  const IpAddress last = own->address.plus(interface.embedded_hosts);
  if (last < own->address || !own->contains(last) || last == own->broadcast()) {
    throw Mistake(line, "{} hosts do not fit after {}; ask for fewer, or shorten the prefix",
                  interface.embedded_hosts, *own);
  }
  for (const IpPrefix& other : interface.addresses) {
    if (other.address > own->address && other.address <= last) {
      throw Mistake(line, "an embedded host would take {}; move that address past {}",
                    other.address, last);
    }
  }
}

void read_embedded_hosts(InfinibandInterface& interface, const Value& value) {
  interface.embedded_hosts = read_number(value, 0, max_embedded_hosts);
  if (interface.embedded_hosts == 0) return;
  if (!interface.selector.is_embedded()) {
    throw Mistake(value.line,
                  R"(embedded_hosts needs the embedded fabric; set device = "soft0" or remove it)");
  }
  if (interface.addresses.empty()) {
    throw Mistake(value.line, "embedded hosts follow the interface's address; add 'addresses'");
  }
  check_room_for_hosts(interface, Family::ipv4, value.line);
  check_room_for_hosts(interface, Family::ipv6, value.line);
}

void read_forward_to(InfinibandInterface& interface, const Value& value) {
  std::set<std::string> names;
  for (const Value& item : read_list(value, max_interfaces)) names.emplace(read_text(item));
  interface.forward_to.assign(names.begin(), names.end());
}

void read_members(EthernetInterface& interface, const Value& value) {
  for (const Value& item : read_list(value, max_bond_members)) {
    std::string member = read_ethernet_device(item);
    if (std::ranges::count(interface.members, device_name(member), device_name) != 0) {
      throw Mistake(item.line, "member {} is given twice; remove one", quote(member));
    }
    interface.members.push_back(std::move(member));
  }
  std::ranges::sort(interface.members);
}

// Keys are read in their schema's order, so each may depend on those above it.
template <typename T>
Schema<T> interface_schema(std::string_view header,
                           std::initializer_list<typename Schema<T>::Key> own_keys) {
  Schema<T> schema{
      header,
      {{{"name", "name", required, "The interface's name, in the engine and on the host."},
        [](T& to, const Value& value) { to.name = read_name(value); }},
       {{"addresses", "list of addresses", "none", "Each with its prefix length."}, read_addresses},
       {{"vrf", "name", "`default`", "The VRF that the interface is in."},
        [](T& to, const Value& value) { to.vrf = read_vrf(value); }},
       {{"host", "boolean", "`true`", "Whether Linux gets an interface of the same name."},
        [](T& to, const Value& value) { to.host = read_boolean(value); }},
       {{"reverse_path", "`off`, `strict`", "`off`",
         "`strict` drops a packet unless the route to its source is by this interface."},
        [](T& to, const Value& value) {
          to.reverse_path = ReversePath(read_keyword(value, {"off", "strict"}));
        }}}};
  for (const auto& key : own_keys) schema.keys.push_back(key);
  return schema;
}

Schema<InfinibandInterface> infiniband_schema() {
  using T = InfinibandInterface;
  return interface_schema<T>(
      "[[infiniband]]",
      {{{"device", "text", "the first with an active port, or else a link",
         "A device's name, a PCI address or a port GUID. `soft0` is the embedded fabric."},
        [](T& to, const Value& value) { to.selector.device = read_infiniband_device(value); }},
       {{"port", "1 to 254", "as for `device`, or the first InfiniBand port of a named one",
         "The port's number on the device."},
        [](T& to, const Value& value) { to.selector.port = read_number(value, 1, 254); }},
       {{"backup_device", "text", "none",
         "The device of a second port, which takes over when the first fails."},
        [](T& to, const Value& value) { backup_of(to).device = read_infiniband_device(value); }},
       {{"backup_port", "1 to 254", "none", "That port's number. Alone, it is on the same device."},
        [](T& to, const Value& value) { backup_of(to).port = read_number(value, 1, 254); }},
       {{"pkey", "P_Key", "`0x7fff` or, if that has no broadcast group, the one at index 0",
         "The partition. The membership bit is ignored."},
        [](T& to, const Value& value) {
          to.pkey = read_pkey(value);
          to.pkey_is_given = true;
        }},
       {{"mode", "`datagram`, `connected`", "`datagram`", "The transport: RFC 4391 or RFC 4755."},
        [](T& to, const Value& value) {
          to.mode = Mode(read_keyword(value, {"datagram", "connected"}));
        }},
       {{"queues", "`automatic`, `direct`, `verbs`", "`automatic`",
         "How the port is driven: see [Direct queues](deploying.md#direct-queues). It holds for "
         "every interface on the port."},
        [](T& to, const Value& value) { to.queues.kind = read_queues(value); }},
       {{"inline_size", "0 to 440", "`0`",
         "IP packets up to this size are copied into the send queue, which costs CPU time and "
         "saves "
         "the adapter a read. The largest on a port holds."},
        [](T& to, const Value& value) {
          to.queues.inline_size = read_number(value, 0, max_inline_size);
        }},
       {{"mtu", "68 to 4092, or to 65520 when connected",
         "the broadcast group's, or 65520 when connected", "The largest IP packet, in bytes."},
        read_infiniband_mtu},
       {{"forward_to", "list of names", "none",
         "InfiniBand interfaces in other partitions that this one may forward to. One way only."},
        read_forward_to},
       {{"embedded_hosts", "0 to 49000", "`0`",
         "Simple hosts on the embedded fabric. They take the addresses after the interface's first "
         "in each IP version."},
        read_embedded_hosts}});
}

Schema<EthernetInterface> ethernet_schema() {
  using T = EthernetInterface;
  return interface_schema<T>(
      "[[ethernet]]",
      {{{"device", "text", "none", "A PCI address, DPDK devargs or a kernel interface."},
        [](T& to, const Value& value) { to.device = read_ethernet_device(value); }},
       {{"members", "list of devices", "none", "In place of `device`: the ports of an LACP bond."},
        read_members},
       {{"mtu", "68 to 16000", "`1500`", "The largest IP packet, in bytes."},
        [](T& to, const Value& value) { to.mtu = read_mtu(to, value, largest_ethernet_mtu); }},
       {{"vlan", "1 to 4094", "untagged",
         "The 802.1Q tag. Interfaces in different VLANs may share a device or a bond."},
        [](T& to, const Value& value) { to.vlan = read_number(value, 1, 4094); }},
       {{"share", "boolean", "`false`",
         "Whether the kernel [keeps the device](shared-nic.md), and only packets routed to "
         "InfiniBand are taken from it."},
        [](T& to, const Value& value) { to.share = read_boolean(value); }}});
}

std::span<const std::string> devices_of(const EthernetInterface& interface) {
  if (interface.members.empty()) return {&interface.device, 1};
  return interface.members;
}

void check_port(const EthernetInterface& interface, const Value& entry, const Config& config,
                const Network& network) {
  if (interface.device.empty() == interface.members.empty()) {
    throw Mistake(entry.line_of("members"),
                  "'{}' needs exactly one of 'device' and 'members'; give device for a port, or "
                  "members for a bond",
                  interface.name);
  }
  const uint32_t line = entry.line_of(interface.members.empty() ? "device" : "members");
  const auto devices = devices_of(interface);
  for (const EthernetInterface& other : config.ethernet) {
    const auto shared =
        std::ranges::find_first_of(devices, devices_of(other), {}, device_name, device_name);
    if (shared == devices.end()) continue;
    const uint32_t other_line = network.find(other.name)->line;
    if (other.share || interface.share) {
      throw Mistake(line,
                    "'{}' on line {} uses {} too, but a shared NIC carries one interface; remove "
                    "one of them, or share",
                    other.name, other_line, quote(device_name(*shared)));
    }
    if (other.device != interface.device || other.members != interface.members) {
      throw Mistake(line,
                    "'{}' on line {} uses {} in another way; to share a port or a bond, give the "
                    "same device or members",
                    other.name, other_line, quote(device_name(*shared)));
    }
    if (other.vlan == interface.vlan) {
      throw Mistake(interface.vlan ? entry.line_of("vlan") : line,
                    "'{}' on line {} has the same port and VLAN; give each its own vlan",
                    other.name, other_line);
    }
  }
}

void check_host_names(const Config& config, const Network& network) {
  for (const EthernetInterface& interface : config.ethernet) {
    for (const std::string& device : devices_of(interface)) {
      if (const Network::Entry* member = network.find_host_in(device)) {
        throw Mistake(member->line,
                      "'{}' is a device's name, so the VRF of '{}' cannot have it; choose another",
                      device, member->interface.name);
      }
      const Network::Entry* clash = network.find(device);
      if (clash == nullptr || !clash->interface.host || is_shared_nic(config, device)) continue;
      throw Mistake(clash->line,
                    "'{}' is a device's name, so the host interface cannot have it; choose another",
                    device);
    }
  }
}

void check_forwarding(const Interface& from, const Value& targets, const Config& config,
                      const Network& network) {
  for (const Value& item : read_list(targets, max_interfaces)) {
    const Interface& to = network.named(item);
    if (to.name == from.name ||
        std::ranges::count(config.ethernet, to.name, &Interface::name) != 0) {
      throw Mistake(item.line,
                    "'{}' is not another InfiniBand interface; remove it, as only forwarding "
                    "between partitions needs permission",
                    to.name);
    }
    require_one_vrf(to, from, item.line);
  }
}

}  // namespace

TableReference infiniband_reference() { return infiniband_schema().reference(); }
TableReference ethernet_reference() { return ethernet_schema().reference(); }

Network read_interfaces(const Value& root, Config& config) {
  Network network(read_partners(root));
  std::vector<const Value*> forward_to;
  infiniband_schema().read(root, [&](InfinibandInterface interface, const Value& entry) {
    network.add(interface, entry);
    check_ports(interface, entry, config.infiniband, network);
    config.infiniband.push_back(std::move(interface));
    forward_to.push_back(entry.find("forward_to"));
  });
  ethernet_schema().read(root, [&](EthernetInterface interface, const Value& entry) {
    network.add(interface, entry);
    if (interface.share) check_shared_keys(interface, entry);
    check_port(interface, entry, config, network);
    config.ethernet.push_back(std::move(interface));
  });
  if (config.infiniband.empty() && config.ethernet.empty()) {
    throw Mistake(1, "the file has no interface; add an [[infiniband]] table with a name");
  }
  check_host_names(config, network);
  check_sharing(root, config, network);
  for (size_t i = 0; i < forward_to.size(); ++i) {
    if (forward_to[i] == nullptr) continue;
    check_forwarding(config.infiniband[i], *forward_to[i], config, network);
  }
  return network;
}

}  // namespace ipoib::config
