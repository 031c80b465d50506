#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "device/drop.hpp"
#include "engine/ethernet_peers.hpp"
#include "infiniband/soft/faults.hpp"
#include "protocol/wire/protocols.hpp"

namespace ipoib {

class Engine;
class EventLoop;
namespace soft = hca::soft;

IpAddress ip(std::string_view text);

// A UDP packet of `size` bytes in all, which starts its payload with `serial`.
Packet udp(const IpAddress& from, const IpAddress& to, size_t size = 64, uint32_t serial = 0,
           uint16_t port = 9);
// After a test has changed an IPv4 header.
Packet with_checksum(Packet packet);

// The real engine on the embedded fabric, in virtual time.
//
//   hosts 10.1.0.2, ... -- fabric0 (soft0)           uplink0 -- 198.51.100.2, 2001:db8:2::2
//   hosts 10.2.0.2, ... -- storage (soft0, P_Key 2)
//
// The gateway is .1 everywhere. IPv6 is 2001:db8:1::/64 on fabric0 and 2001:db8:3::/64 on storage.
class Site : Pinned {
 public:
  static constexpr Pkey storage{2};
  static constexpr Duration step = 10ms;

  struct Options {
    soft::Options fabric;
    unsigned workers = 1;
    bool connected = false;  // fabric0
    bool with_storage = false;
    bool full_size = false;    // the daemon's queues and pools, in place of small ones
    std::string more;          // TOML
    std::string fabric0_keys;  // likewise
  };
  struct HostArrival {
    soft::HostIndex host;
    bool over_connection;
    Qpn source_qpn;
    Packet ip;
  };

  explicit Site(Options options);
  ~Site();

  std::string configuration() const;
  void start_gateway() { start_gateway(configuration()); }
  // With what hand_over() gave, if anything.
  void start_gateway(const std::string& toml, std::string_view saved = {});
  // Ends the gateway as a restart does, and returns its state.
  std::string hand_over();
  void reload(const std::string& toml);
  // Adds whatever the gateway has leaked to `violations`.
  void stop_gateway();
  bool is_running() const { return engine_ != nullptr; }
  Engine& engine() const { return *engine_; }
  // The one that the ports receive into.
  rte_mempool* pool() const;

  soft::HostIndex add_host(soft::HostSpec spec = {});
  IpAddress address_of(soft::HostIndex host, Family family = Family::ipv4) const;
  static IpAddress station(Family family = Family::ipv4);

  Instant now() const { return now_; }
  // Lets the gateway do all it can without time passing.
  void settle();
  void run(Duration duration);
  // Tries every 100 ms.
  bool within(Duration limit, const std::function<bool()>& holds);
  // One packet, and 100 ms for it to arrive whole.
  bool reaches(soft::HostIndex host, Family family = Family::ipv4, size_t size = 64);
  bool is_reached_by(soft::HostIndex host, Family family = Family::ipv4, size_t size = 64);
  // Both ways in both families.
  bool talks_with(soft::HostIndex host);
  // A host that the site has never seen gets through, which takes broadcast and multicast.
  bool admits_newcomer(Pkey pkey = default_pkey);

  bool is_up(std::string_view interface = "fabric0") const;
  // What `status` says of soft0's: "direct" or "verbs".
  std::string queues() const;
  uint64_t dropped(Drop reason) const;
  size_t logged(std::string_view text) const;
  // What `dpdk-ipoib-ctl --json COMMAND` prints.
  std::string report(std::string_view command) const;

  soft::FaultyFabric fabric;
  EthernetPeers ethernet;
  std::vector<EthernetPeers::Arrival> at_ethernet;
  std::vector<HostArrival> at_hosts;
  std::vector<std::string> log;
  // Packets at the wrong peer or partition, misuses of verbs, and leaks.
  std::vector<std::string> violations;
  bool may_cross = false;  // from one partition to the other

 private:
  void on_host_packet(const soft::HostPacket& packet);

  Options options_;
  Instant now_{1h};
  log::Sink outer_sink_;
  std::unique_ptr<EventLoop> loop_;
  std::unique_ptr<Engine> engine_;
  std::vector<soft::HostSpec> hosts_;
  uint32_t serial_ = 0;
};

}  // namespace ipoib
