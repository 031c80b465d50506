#pragma once

#include <vector>

#include "infiniband/soft/subnet.hpp"

namespace ipoib::hca::soft {

// How hosts put frames on the wire. They know every LID and MLID without asking the SA.
class HostLink : Pinned {
 public:
  explicit HostLink(Subnet& subnet) : subnet_(subnet) {}

  // Online, and in a partition that has a broadcast group.
  bool is_up(HostIndex host) const;
  Gid mgid_for(HostIndex host, const IpAddress& group) const;
  // The headers of a packet from the host's UD QP.
  Envelope from(HostIndex host) const;

  void unicast(HostIndex host, const IpoibAddress& to, EtherType type, Bytes payload);
  // The limited broadcast address means the broadcast group.
  void multicast(HostIndex host, const IpAddress& group, EtherType type, Bytes payload);

 private:
  const Group* broadcast_group(HostIndex host) const;
  void transmit(HostIndex host, Envelope envelope, EtherType type, Bytes payload);

  Subnet& subnet_;
};

}  // namespace ipoib::hca::soft
