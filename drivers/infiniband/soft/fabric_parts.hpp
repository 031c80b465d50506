#pragma once

#include <mutex>

#include "infiniband/soft/administrator.hpp"
#include "infiniband/soft/fabric.hpp"
#include "infiniband/soft/hosts.hpp"
#include "infiniband/soft/mad_network.hpp"
#include "infiniband/soft/soft_hca.hpp"

namespace ipoib::hca::soft {

// The first unused entry of the P_Key table after `start`, going round. Throws Error.
size_t free_entry(const Port& port, size_t start);

struct Fabric::Parts {
  explicit Parts(const Options& options)
      : subnet(options), network(subnet), sa(subnet, network), hosts(subnet, network, sa) {}

  // These throw Error if there is no such thing.
  Port& port(PortIndex index);
  Qp& qp(PortIndex index, Qpn qpn);
  HostIndex checked(HostIndex host) const;

  void route(const MadPacket& packet);
  void raise(const Port& port, ibv_event_type event);
  void update_state(Port& port);
  void set_pkey(Port& port, Pkey pkey, Membership membership);
  void for_qps(PortIndex index, std::optional<Qpn> qpn, const std::function<void(Qp&)>& act);

  Subnet subnet;
  MadNetwork network;
  Administrator sa;
  Hosts hosts;
};

// Holds the fabric for the length of a call.
struct Fabric::Turn {
  explicit Turn(const Fabric& fabric) : parts(*fabric.parts_), hold(parts.subnet.control) {}
  Parts* operator->() const { return &parts; }

  Parts& parts;
  std::lock_guard<std::recursive_mutex> hold;
};

}  // namespace ipoib::hca::soft
