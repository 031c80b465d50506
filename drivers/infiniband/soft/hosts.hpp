#pragma once

#include <map>
#include <vector>

#include "infiniband/soft/administrator.hpp"
#include "infiniband/soft/host_connections.hpp"
#include "infiniband/soft/host_link.hpp"
#include "infiniband/soft/host_neighbours.hpp"

namespace ipoib::hca::soft {

// The simulated IPoIB hosts: their ports on the fabric, and their IP layer. They have ARP, ND and
// CM of their own, not lib/protocol's state machines, for two reasons. They follow Linux's rules,
// so tests check ours against a second implementation. And they share state and need no QPs or SA
// client each, so one process can simulate tens of thousands.
class Hosts : Pinned {
 public:
  Hosts(Subnet& subnet, MadNetwork& network, Administrator& sa);

  HostIndex add(const HostSpec& spec);
  void readdress(HostIndex host, const HostSpec& spec);
  HostStatus status(HostIndex host) const;
  HostNeighbours& neighbours() { return neighbours_; }
  HostConnections& connections() { return connections_; }
  void observe(HostObserver observer) { observer_ = std::move(observer); }

  void send(HostIndex host, Bytes ip_packet);
  void join(HostIndex host, const IpAddress& group);
  void advance();

  void set_online(HostIndex host, bool online, Traps traps);
  void change_lid(HostIndex host, Traps traps);
  void change_qpn(HostIndex host);
  void move(HostIndex host, Traps traps);
  // After the partition has been added or removed.
  void follow(Pkey partition);

 private:
  Gid take_gid(HostIndex host);
  IpoibAddress take_address(HostIndex host);
  void report(Trap trap, HostIndex host, Traps traps);
  void update_station(HostIndex host);
  void forget_peers(HostIndex host);
  std::vector<IpAddress> groups_of(HostIndex host) const;
  void join_groups(HostIndex host);
  void leave_groups(HostIndex host);
  void require_groups(const HostSpec& spec);

  void transmit(HostIndex host, const IpoibAddress& to, Bytes ip_packet);
  void receive(const FrameQueue::Label& label, Bytes frame);
  void receive_ip(HostIndex host, const Envelope& envelope, Bytes packet);
  void receive_multicast_ip(const Envelope& envelope, Bytes packet);
  void answer_ping(HostIndex host, Bytes packet);

  Subnet& subnet_;
  Administrator& sa_;
  std::vector<HostSpec> specs_;
  std::vector<uint64_t> received_;
  std::multimap<HostIndex, IpAddress> chosen_groups_;
  HostLink link_;
  HostNeighbours neighbours_;
  HostConnections connections_;
  HostObserver observer_;
  uint64_t last_guid_;
};

}  // namespace ipoib::hca::soft
