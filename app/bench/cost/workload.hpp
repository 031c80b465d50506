#pragma once

#include <array>
#include <string>
#include <vector>

#include "config/config.hpp"
#include "wire/ip.hpp"

// A gateway with `peers` hosts on its InfiniBand subnet and `routes` networks behind Ethernet
// routers, and UDP flows between random pairs of them.
namespace ipoib::bench::cost {

enum class Direction : uint8_t { ib_to_ethernet, ethernet_to_ib };
inline constexpr std::array directions{Direction::ib_to_ethernet, Direction::ethernet_to_ib};
std::string_view name_of(Direction direction);

struct Shape {
  bool ipv6 = false;
  bool connected = false;
  // Otherwise only a packet's first 64 bytes are written and checked: a NIC moves the rest by DMA.
  bool copy_payload = false;
  uint16_t size = 64;  // of the IP packet
  uint32_t peers = 256;
  uint32_t routes = 16;
  uint32_t rules = 0;     // for headers
  uint32_t payloads = 0;  // rules that have a literal each
};

// One packet: which flow it belongs to, and its place there.
struct Label {
  uint32_t flow = 0;
  uint32_t number = 0;
};

class Workload {
 public:
  static constexpr uint32_t most_routers = 16;
  static constexpr uint8_t hop_limit = 64;
  static constexpr uint16_t port = 9;
  static constexpr const char* infiniband_name = "fabric0";
  static constexpr const char* ethernet_name = "uplink0";
  static constexpr const char* ethernet_device = "net_null_cost,no-rx=1";

  struct Flow {
    uint32_t peer;
    uint32_t route;
    uint8_t host;  // in that route's network
  };

  explicit Workload(const Shape& shape);

  const Shape& shape() const { return shape_; }
  Family family() const { return shape_.ipv6 ? Family::ipv6 : Family::ipv4; }
  const std::vector<Flow>& flows() const { return flows_; }
  uint32_t routers() const { return std::min(shape_.routes, most_routers); }
  uint32_t router_of(uint32_t route) const { return route % routers(); }
  // How much of each IP packet is written.
  size_t written_bytes() const { return shape_.copy_payload ? shape_.size : 64; }
  size_t payload_bytes() const {
    return shape_.size - ip_header_size(family()) - sizeof(UdpHeader);
  }

  IpPrefix infiniband_address() const;
  IpPrefix ethernet_address() const;
  IpAddress peer_address(uint32_t peer) const {
    return infiniband_address().address.plus(peer + 1);
  }
  IpAddress router_address(uint32_t router) const {
    return ethernet_address().address.plus(router + 1);
  }
  IpPrefix network(uint32_t route) const;
  config::Route route_by(const IpPrefix& to, uint32_t router) const;
  config::Config configuration() const;

  // One packet of each flow.
  std::vector<Label> cycle() const;
  std::vector<uint8_t> packet(Direction direction, Label label, uint8_t hops = hop_limit) const;
  // The written bytes of each packet, after an Ethernet header, end to end.
  std::vector<uint8_t> frames(Direction direction, std::span<const Label> labels,
                              const MacAddress& to) const;
  // Reads the label of a forwarded packet. Throws Error unless all else is as it should be.
  Label check(Direction direction, Bytes forwarded, size_t length) const;

  // For l3fwd: ipv4.rules, ipv6.rules and frames, with the direction's destinations on port 1.
  void write_files(Direction direction, const std::string& folder) const;

 private:
  Shape shape_;
  std::vector<Flow> flows_;
};

}  // namespace ipoib::bench::cost
