#pragma once

#include "device/infiniband/hca.hpp"

// The state changes of IPoIB's QPs. All throw Error.
namespace ipoib {

struct PartitionKeys {
  uint16_t pkey_index = 0;
  uint32_t qkey = 0;

  bool operator==(const PartitionKeys&) const = default;
};

// RESET to RTS.
void start_datagram_qp(hca::Hca& hca, ibv_qp& qp, PartitionKeys keys);

// For the changes that take no other attribute: to RESET, to ERR, and from SQE to RTS.
void move_qp(hca::Hca& hca, ibv_qp& qp, ibv_qp_state state);

struct ConnectedPeer {
  ibv_ah_attr address{};
  Qpn qpn{};
  uint16_t pkey_index = 0;
  uint16_t path_mtu = 0;
  uint32_t receive_psn = 0;
};

// RESET to RTR, which is all that a QP accepted from a peer needs.
void start_receiving(hca::Hca& hca, ibv_qp& qp, const ConnectedPeer& peer);

struct SendRetries {
  uint32_t psn = 0;
  uint8_t ack_timeout = 0;
  uint8_t retries = 0;
  uint8_t rnr_retries = 0;
};

// RTR to RTS.
void start_sending(hca::Hca& hca, ibv_qp& qp, const SendRetries& retries);

}  // namespace ipoib
