#pragma once

#include <array>
#include <string>
#include <vector>

#include "bench/cost/model_nic.hpp"
#include "config/config.hpp"
#include "protocol/wire/ip.hpp"

// A gateway with `peers` hosts on InfiniBand and `routes` networks behind Ethernet routers, and
// flows between random pairs of them.
namespace ipoib::bench::cost {

enum class Direction : uint8_t { ib_to_ethernet, ethernet_to_ib };
inline constexpr std::array directions{Direction::ib_to_ethernet, Direction::ethernet_to_ib};
std::string_view name_of(Direction direction);

struct Shape {
  bool ipv6 = false;
  // TCP and UDP of IMIX sizes, in both IP versions, over 8 partitions and 8 VLANs.
  bool mixed = false;
  bool syns = false;       // every packet opens a TCP connection, and has its MSS clamped
  bool multicast = false;  // from InfiniBand only
  bool connected = false;
  bool by_source = false;  // two `ip rule`s choose the table
  // Otherwise only a packet's first 64 bytes are written and checked: a NIC moves the rest by DMA.
  bool copy_payload = false;
  bool cold = false;
  uint16_t size = 64;         // of the IP packet
  uint16_t ethernet_mtu = 0;  // 0 for one that fits
  uint32_t ethernet_queues = RTE_MAX_LCORE;
  uint32_t waiting = section_packets;
  uint32_t peers = 256;
  uint32_t routes = 16;
  uint32_t paths = 1;     // of each route
  uint32_t rules = 0;     // for headers
  uint32_t payloads = 0;  // rules that have a literal each
  // If not 0: so many flows, on leases from the ruleset of this namespace.
  uint32_t leased_flows = 0;
  bool masquerades = false;
  config::QueueSettings queues;
};

// One packet: which flow it belongs to, and its place there.
struct Label {
  uint32_t flow = 0;
  uint32_t number = 0;
};

class Workload {
 public:
  static constexpr uint32_t most_routers = 16;
  static constexpr uint16_t port = 9;
  static constexpr const char* ethernet_device = "net_model_cost";

  struct Flow {
    uint32_t peer;
    uint32_t route;
    uint8_t host;  // in that route's network
    Family family;
    uint8_t protocol;
    uint16_t size;
  };

  // Throws Error if the shape makes no sense.
  explicit Workload(const Shape& shape);

  const Shape& shape() const { return shape_; }
  const std::vector<Family>& families() const { return families_; }
  const std::vector<Flow>& flows() const { return flows_; }
  uint32_t routers() const { return std::min(shape_.routes * shape_.paths, most_routers); }
  uint32_t router_of(uint32_t route) const { return route % routers(); }
  bool may_leave_by(uint32_t router, uint32_t route) const {
    return (router + routers() - router_of(route)) % routers() < shape_.paths;
  }
  bool is_fragmented() const { return ethernet_mtu() < shape_.size; }
  // How much of each IP packet is written, at most.
  size_t written_bytes() const {
    return shape_.copy_payload ? std::max<size_t>(shape_.size, 1500) : 64;
  }
  size_t payload_bytes() const {
    return shape_.size - ip_header_size(families_[0]) - sizeof(UdpHeader);
  }

  // Partitions, and as many Ethernet interfaces. Peers and routers are spread over them.
  uint32_t links() const { return shape_.mixed ? 8 : 1; }
  uint32_t link_of(uint32_t peer_or_router) const { return peer_or_router % links(); }
  static std::string infiniband_name(uint32_t link) { return "fabric" + std::to_string(link); }
  static std::string ethernet_name(uint32_t link) { return "uplink" + std::to_string(link); }
  static Pkey pkey_of(uint32_t link) { return link == 0 ? default_pkey : Pkey{uint16_t(link)}; }
  std::optional<uint16_t> vlan_of(uint32_t link) const {
    return shape_.mixed ? std::optional<uint16_t>(100 + link) : std::nullopt;
  }

  static IpPrefix infiniband_address(Family family, uint32_t link);
  static IpPrefix ethernet_address(Family family, uint32_t link);
  IpAddress peer_address(Family family, uint32_t peer) const {
    return infiniband_address(family, link_of(peer)).address.plus(peer / links() + 1);
  }
  IpAddress router_address(Family family, uint32_t router) const {
    return ethernet_address(family, link_of(router)).address.plus(router + 1);
  }
  static IpPrefix network(Family family, uint32_t route);
  IpAddress peer_of(const Flow& flow) const { return peer_address(flow.family, flow.peer); }
  // The flow's end beyond Ethernet.
  IpAddress remote_of(const Flow& flow) const;
  config::Route route_by(const IpPrefix& to, uint32_t router) const;
  config::Config configuration() const;

  // What is played in a loop. It has every flow.
  std::vector<Label> cycle() const;
  // As it is sent, or as it must leave the gateway.
  std::vector<uint8_t> packet(Direction direction, Label label, bool forwarded = false) const;
  // The written bytes of the packet, in a frame that is tagged if `vlan` is given.
  void add_frame(Frames& frames, Direction direction, Label label, const MacAddress& to,
                 std::optional<uint16_t> vlan) const;
  // Reads the label of a forwarded packet, or of its first fragment, from its written bytes. Throws
  // Error unless all else is as it should be.
  Label check(Direction direction, Bytes forwarded, size_t length) const;

  // For l3fwd: ipv4.rules, ipv6.rules, and the frames and their order, with the direction's
  // destinations on port 1.
  void write_files(Direction direction, const std::string& folder) const;

 private:
  uint16_t ethernet_mtu() const;

  Shape shape_;
  std::vector<Family> families_;
  std::vector<Flow> flows_;
};

}  // namespace ipoib::bench::cost
