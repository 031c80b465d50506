#pragma once

#include <rte_mempool.h>
#include <rte_ring.h>

#include <functional>
#include <set>
#include <vector>

#include "base/handle.hpp"
#include "protocol/wire/link_address.hpp"

namespace ipoib {

using Packet = std::vector<uint8_t>;

// The far end of a DPDK ring port: stations that answer ARP and neighbour solicitations.
class EthernetPeers : Pinned {
 public:
  static constexpr std::string_view device = "net_ring_site";

  struct Arrival {
    MacAddress to;
    uint16_t vlan = 0;
    Packet ip;
  };

  EthernetPeers();
  ~EthernetPeers();

  static MacAddress mac_of(const IpAddress& station);

  // Frames are made in this pool, as a NIC would make them. Null stops that.
  void use_pool(rte_mempool* pool) { pool_ = pool; }
  void send_frame(Bytes frame);
  void send(Bytes ip_packet, uint16_t vlan = 0, std::optional<MacAddress> to = {});
  // Takes what the gateway has sent. IP other than neighbour discovery goes to the handler.
  void serve(const std::function<void(Arrival)>& on_arrival);
  void discard_frames();

  std::set<IpAddress> stations;

 private:
  void send(EtherType type, Bytes payload, uint16_t vlan, const MacAddress& from,
            const MacAddress& to);
  bool answer(EtherType type, Bytes payload, uint16_t vlan);

  Handle<rte_ring, rte_ring_free> to_gateway_;
  Handle<rte_ring, rte_ring_free> from_gateway_;
  rte_mempool* pool_ = nullptr;
  MacAddress gateway_;
};

}  // namespace ipoib
