#include "device/infiniband/qp_states.hpp"

#include <bit>

namespace ipoib {

void move_qp(hca::Hca& hca, ibv_qp& qp, ibv_qp_state state) {
  hca.modify_qp(qp, {.qp_state = state}, IBV_QP_STATE);
}

void start_datagram_qp(hca::Hca& hca, ibv_qp& qp, PartitionKeys keys) {
  hca.modify_qp(qp,
                {.qp_state = IBV_QPS_INIT,
                 .qkey = keys.qkey,
                 .pkey_index = keys.pkey_index,
                 .port_num = hca.identity().port},
                IBV_QP_STATE | IBV_QP_QKEY | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
  move_qp(hca, qp, IBV_QPS_RTR);
  hca.modify_qp(qp, {.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

void start_receiving(hca::Hca& hca, ibv_qp& qp, const ConnectedPeer& peer) {
  constexpr uint8_t rnr_delay_640_microseconds = 12;
  // No access flags: a peer may send to us, and never read or write our memory.
  hca.modify_qp(
      qp,
      {.qp_state = IBV_QPS_INIT, .pkey_index = peer.pkey_index, .port_num = hca.identity().port},
      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  hca.modify_qp(qp,
                {.qp_state = IBV_QPS_RTR,
                 .path_mtu = ibv_mtu(std::countr_zero(peer.path_mtu) - 7),
                 .rq_psn = peer.receive_psn,
                 .dest_qp_num = uint32_t(peer.qpn),
                 .ah_attr = peer.address,
                 .min_rnr_timer = rnr_delay_640_microseconds},
                IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                    IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
}

void start_sending(hca::Hca& hca, ibv_qp& qp, const SendRetries& retries) {
  hca.modify_qp(qp,
                {.qp_state = IBV_QPS_RTS,
                 .sq_psn = retries.psn,
                 .timeout = retries.ack_timeout,
                 .retry_cnt = retries.retries,
                 .rnr_retry = retries.rnr_retries},
                IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                    IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

}  // namespace ipoib
