#pragma once

#include <rte_ethdev.h>

#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "infiniband/soft/faults.hpp"
#include "protocol/wire/ip.hpp"
#include "support/pool_test.hpp"

namespace ipoib::net {

using Buffer = std::vector<uint8_t>;

inline IpAddress ip(std::string_view text) { return IpAddress::parse(text).value(); }
Buffer udp_packet(const IpAddress& source, const IpAddress& destination, size_t length = 64);
Buffer ethernet_frame(const MacAddress& to, const MacAddress& from, EtherType type, Bytes payload);

// A small application on a net_ipoib port, which it uses through the ethdev API alone. It answers
// ARP and ND for its two addresses. The control thread is real, so every wait is a poll.
class NetTest : public PoolTest {
 protected:
  struct Shape {
    uint16_t rx_queues = 1;
    uint16_t tx_queues = 1;
    uint16_t mtu = 1500;
    uint16_t descriptors = 128;
  };
  struct Received {
    uint16_t queue;
    EthernetHeader header;
    Buffer packet;
    uint32_t packet_type;
  };
  struct Arrival {
    hca::soft::HostIndex host;
    Buffer packet;
  };

  // Its mbufs are of DPDK's default size unless a suite asks for more.
  explicit NetTest(uint16_t bytes = RTE_MBUF_DEFAULT_DATAROOM);
  ~NetTest() override;

  int probe(const std::string& devargs);
  int configure(const Shape& shape);
  // Probes with four hosts, starts, and waits for the link.
  void bring_up(const Shape& shape);
  void bring_up() { bring_up({}); }
  void start();

  hca::soft::Fabric& fabric() const;
  hca::soft::Faults faults() const { return hca::soft::Faults(fabric()); }
  static IpAddress own(Family family = Family::ipv4);
  static IpAddress host(hca::soft::HostIndex index, Family family = Family::ipv4);
  MacAddress own_mac() const;
  bool link_is_up() const;
  uint64_t xstat(const std::string& name) const;
  rte_eth_stats stats() const;
  bool has_logged(std::string_view text) const;

  // Both give up after 20 s. The first polls every queue in `polled` meanwhile.
  [[nodiscard]] bool poll_until(const std::function<bool()>& is_done);
  [[nodiscard]] static bool wait_until(const std::function<bool()>& is_done);
  void poll();
  void poll_for(Duration time);

  rte_mbuf* make_frame(const MacAddress& to, Bytes ip_packet) const;
  void send(rte_mbuf* frame, uint16_t queue = 0) const;
  void send(const MacAddress& to, Bytes ip_packet) const { send(make_frame(to, ip_packet)); }
  // By ARP or ND.
  MacAddress resolve(const IpAddress& address);
  // Each repeats a packet until one arrives, since a fault may lose some.
  [[nodiscard]] bool reaches(hca::soft::HostIndex index, const MacAddress& mac);
  std::optional<Received> hears(hca::soft::HostIndex index, const IpAddress& destination);
  std::optional<Received> hears(hca::soft::HostIndex index) { return hears(index, own()); }
  std::vector<Arrival> arrivals() const;

  uint16_t port = RTE_MAX_ETHPORTS;
  std::vector<uint16_t> polled;
  std::vector<Received> received;
  std::optional<MacAddress> speaks_as;  // in place of the port's MAC

 private:
  void answer(const Received& frame) const;

  uint16_t next_length_ = 100;  // tells one packet from another
  mutable std::mutex mutex_;
  std::vector<Arrival> arrivals_;
  std::string log_;
  log::Sink usual_sink_;
};

}  // namespace ipoib::net
