#include "bench/cost/workload.hpp"

#include <fmt/format.h>
#include <fmt/os.h>

#include <bit>
#include <numeric>
#include <random>

#include "base/error.hpp"
#include "wire/checksum.hpp"

namespace ipoib::bench::cost {
namespace {

constexpr uint32_t least_flows = 256;

IpPrefix prefix(std::string_view text) { return *IpPrefix::parse(text); }

// l3fwd reads only the unabbreviated form.
std::string in_full(const IpAddress& address) {
  if (address.is_v4()) return to_string(address);
  const auto words = load<std::array<Be16, 8>>(&address);
  return fmt::format("{:04x}", fmt::join(std::vector<uint16_t>(words.begin(), words.end()), ":"));
}

}  // namespace

std::string_view name_of(Direction direction) {
  return direction == Direction::ib_to_ethernet ? "ib_to_ethernet" : "ethernet_to_ib";
}

Workload::Workload(const Shape& shape)
    : shape_(shape), flows_(std::bit_ceil(std::max({least_flows, shape.peers, shape.routes}))) {
  // Every peer and every route has a flow. The order is random, and the same on every run.
  std::mt19937 random(1);
  std::vector<uint32_t> others(flows_.size());
  std::iota(others.begin(), others.end(), 0);
  std::ranges::shuffle(others, random);
  for (uint32_t i = 0; i < flows_.size(); ++i) {
    flows_[i] = {i % shape.peers, others[i] % shape.routes, uint8_t(1 + random() % 254)};
  }
  std::ranges::shuffle(flows_, random);
}

IpPrefix Workload::infiniband_address() const {
  static const std::array both{prefix("10.0.0.1/16"), prefix("fd00:0:0:1::1/64")};
  return both[size_t(family())];
}

IpPrefix Workload::ethernet_address() const {
  static const std::array both{prefix("198.18.0.1/24"), prefix("fd00:0:0:2::1/64")};
  return both[size_t(family())];
}

// Scattered over the /24s of 16.0.0.0 to 79.255.255.0, or as many /56s of 2001:db8::/32.
IpPrefix Workload::network(uint32_t route) const {
  const uint32_t place = route * 2'654'435'761U % (1U << 22);
  if (!shape_.ipv6) return {IpAddress::v4((16U << 24) + (place << 8)), 24};
  IpAddress address{{0x20, 0x01, 0x0d, 0xb8}};
  store(&address.bytes[4], Be24(place));
  return {address, 56};
}

config::Route Workload::route_by(const IpPrefix& to, uint32_t router) const {
  return {.to = to, .next_hops = {{ethernet_name, router_address(router)}}};
}

config::Config Workload::configuration() const {
  config::Config config;
  config::InfinibandInterface& infiniband = config.infiniband.emplace_back();
  infiniband.name = infiniband_name;
  infiniband.addresses = {infiniband_address()};
  infiniband.host = false;
  infiniband.selector.device = "soft0";
  infiniband.mode = shape_.connected ? config::Mode::connected : config::Mode::datagram;

  config::EthernetInterface& ethernet = config.ethernet.emplace_back();
  ethernet.name = ethernet_name;
  ethernet.addresses = {ethernet_address()};
  ethernet.host = false;
  ethernet.device = ethernet_device;
  ethernet.mtu = std::max(ethernet.mtu, shape_.size);

  for (uint32_t route = 0; route < shape_.routes; ++route) {
    config.routes.push_back(route_by(network(route), router_of(route)));
  }
  return config;
}

std::vector<Label> Workload::cycle() const {
  std::vector<Label> labels(flows_.size());
  for (uint32_t flow = 0; flow < labels.size(); ++flow) labels[flow].flow = flow;
  return labels;
}

std::vector<uint8_t> Workload::packet(Direction direction, Label label, uint8_t hops) const {
  const Flow& flow = flows_.at(label.flow);
  IpAddress from = peer_address(flow.peer);
  IpAddress to = network(flow.route).address.plus(flow.host);
  if (direction == Direction::ethernet_to_ib) std::swap(from, to);

  std::vector<uint8_t> bytes(shape_.size);
  const auto length = uint16_t(bytes.size() - ip_header_size(family()));
  write_ip_header(bytes, {from, to, ip_protocol::udp, hops, length});
  const MutableBytes udp = MutableBytes(bytes).last(length);
  std::iota(udp.begin(), udp.end(), uint8_t(label.flow));
  store(udp.data(), UdpHeader{uint16_t(0x8000 | label.flow), port, length, 0});
  store(&udp[sizeof(UdpHeader)], label);
  // The addresses end either IP header.
  const Bytes from_addresses = Bytes(bytes).last(2 * to.wire_bytes().size() + length);
  const std::array<Be16, 2> rest{ip_protocol::udp, length};
  const Be16 checksum = Checksum().add(bytes_of(rest)).add(from_addresses).finish();
  store(&udp[offsetof(UdpHeader, checksum)], checksum == 0 ? Be16(0xffff) : checksum);
  return bytes;
}

std::vector<uint8_t> Workload::frames(Direction direction, std::span<const Label> labels,
                                      const MacAddress& to) const {
  const EthernetHeader header{to, {{2, 0, 0, 0, 0, 1}}, uint16_t(ether_type_of(family()))};
  std::vector<uint8_t> all;
  for (const Label label : labels) {
    std::ranges::copy(bytes_of(header), std::back_inserter(all));
    std::copy_n(packet(direction, label).begin(), written_bytes(), std::back_inserter(all));
  }
  return all;
}

Label Workload::check(Direction direction, Bytes forwarded, size_t length) const {
  if (length != shape_.size) throw Error("a packet of {} bytes left with {}", shape_.size, length);
  const auto label = load<Label>(&forwarded[ip_header_size(family()) + sizeof(UdpHeader)]);
  if (label.flow >= flows_.size()) throw Error("a packet left that was never sent");
  const std::vector<uint8_t> expected = packet(direction, label, hop_limit - 1);
  const Bytes written = forwarded.first(written_bytes());
  const auto [found, wanted] = std::ranges::mismatch(written, expected);
  if (found != written.end()) {
    throw Error("byte {} of a packet for {} left as {:#04x}, not {:#04x}", found - written.begin(),
                destination_of(expected), *found, *wanted);
  }
  return label;
}

void Workload::write_files(Direction direction, const std::string& folder) const {
  const int ethernet_port = direction == Direction::ib_to_ethernet ? 1 : 0;
  auto rules = fmt::output_file(folder + (shape_.ipv6 ? "/ipv6.rules" : "/ipv4.rules"));
  const auto add = [&](const IpPrefix& to, int out) {
    rules.print("R{}/{} {}\n", in_full(to.network().address), to.length, out);
  };
  add(infiniband_address(), 1 - ethernet_port);
  add(ethernet_address(), ethernet_port);
  for (uint32_t route = 0; route < shape_.routes; ++route) add(network(route), ethernet_port);
  // l3fwd wants a route in each family.
  fmt::output_file(folder + (shape_.ipv6 ? "/ipv4.rules" : "/ipv6.rules"))
      .print("R{}/24 0\n", shape_.ipv6 ? "192.0.2.0" : "fd00:0:0:0:0:0:0:0");

  const std::vector<uint8_t> all = frames(direction, cycle(), {});
  fmt::output_file(folder + "/frames")
      .print("{}", std::string_view(reinterpret_cast<const char*>(all.data()), all.size()));
}

}  // namespace ipoib::bench::cost
