#include "infiniband/soft/qp_states.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace ipoib::hca::soft {
namespace {

struct Masks {
  int required = 0;
  int optional = 0;
};

struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  Masks ud;
  Masks rc;
};

constexpr int ud_keys = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
constexpr int rc_keys = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int ud_running = IBV_QP_CUR_STATE | IBV_QP_QKEY;
constexpr int rc_running = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;
constexpr int rc_to_receive = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                              IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int rc_to_send =
    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC;

// InfiniBand Architecture volume 1, section 11.2.5.2, less SQD and path migration.
constexpr std::array<Transition, 6> transitions{{
    {IBV_QPS_RESET, IBV_QPS_INIT, {ud_keys, 0}, {rc_keys, 0}},
    {IBV_QPS_INIT, IBV_QPS_INIT, {0, ud_keys}, {0, rc_keys}},
    {IBV_QPS_INIT,
     IBV_QPS_RTR,
     {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
     {rc_to_receive, IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS}},
    {IBV_QPS_RTR, IBV_QPS_RTS, {IBV_QP_SQ_PSN, ud_running}, {rc_to_send, rc_running}},
    {IBV_QPS_RTS, IBV_QPS_RTS, {0, ud_running}, {0, rc_running}},
    {IBV_QPS_SQE, IBV_QPS_RTS, {0, ud_running}, {}},
}};

std::optional<Masks> masks_for(const Qp& qp, ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return Masks{};
  for (const Transition& transition : transitions) {
    if (transition.from == from && transition.to == to) {
      return qp.is_reliable() ? transition.rc : transition.ud;
    }
  }
  return std::nullopt;
}

void check_transition(const Qp& qp, ibv_qp_state to, int mask) {
  const ibv_qp_state from = qp.actual_state;
  const auto masks = masks_for(qp, from, to);
  if (!masks && from == IBV_QPS_ERR && qp.state != IBV_QPS_ERR) {
    throw Error("QP {:#x} has failed, and must be reset", qp.qp_num);  // the user could not know
  }
  if (!masks) {
    refuse(device_of(qp),
           fmt::format("QP {:#x} cannot go from state {} to {}", qp.qp_num, int(from), int(to)));
  }
  const int missing = masks->required & ~mask;
  const int excess = mask & ~(masks->required | masks->optional | IBV_QP_STATE);
  if (missing != 0 || excess != 0) {
    refuse(device_of(qp),
           fmt::format("QP {:#x} to state {}: attributes {:#x} missing, {:#x} excess", qp.qp_num,
                       int(to), missing, excess));
  }
}

void check_values(const Qp& qp, const ibv_qp_attr& attributes, int mask) {
  const auto check = [&](int bit, bool valid, const char* name) {
    if ((mask & bit) == 0 || valid) return;
    refuse(device_of(qp), fmt::format("QP {:#x}: its {} is out of range", qp.qp_num, name));
  };
  const uint16_t path_mtu = (mask & IBV_QP_PATH_MTU) != 0 ? mtu_bytes(attributes.path_mtu) : 0;
  check(IBV_QP_PORT, attributes.port_num == 1, "port");
  check(IBV_QP_PKEY_INDEX, attributes.pkey_index < pkey_table_size, "P_Key index");
  check(IBV_QP_PATH_MTU, path_mtu != 0 && path_mtu <= device_of(qp).port.spec.mtu, "path MTU");
  check(IBV_QP_TIMEOUT, attributes.timeout < 32, "timeout");
  check(IBV_QP_RETRY_CNT, attributes.retry_cnt < 8, "retry count");
  check(IBV_QP_RNR_RETRY, attributes.rnr_retry < 8, "RNR retry count");
}

void apply(Qp& qp, const ibv_qp_attr& attributes, int mask) {
  const auto has = [&](int bit) { return (mask & bit) != 0; };
  if (has(IBV_QP_AV)) qp.peer = checked_address(device_of(qp), attributes.ah_attr);
  if (has(IBV_QP_PKEY_INDEX)) qp.pkey_index = attributes.pkey_index;
  if (has(IBV_QP_QKEY)) qp.qkey = attributes.qkey;
  if (has(IBV_QP_PATH_MTU)) qp.path_mtu = mtu_bytes(attributes.path_mtu);
  if (has(IBV_QP_DEST_QPN)) qp.peer_qpn = Qpn{attributes.dest_qp_num};
  if (has(IBV_QP_RQ_PSN)) qp.expected_psn = attributes.rq_psn & psn_mask;
  if (has(IBV_QP_SQ_PSN)) qp.send_psn = attributes.sq_psn & psn_mask;
  if (has(IBV_QP_TIMEOUT)) qp.ack_timeout = attributes.timeout;
  if (has(IBV_QP_RETRY_CNT)) qp.retries = attributes.retry_cnt;
  if (has(IBV_QP_RNR_RETRY)) qp.rnr_retries = attributes.rnr_retry;
}

}  // namespace

void refuse(const Device& device, const std::string& why) {
  device.subnet.misuses.add("{}", why);
  throw Error("soft{}: {}", device.port.index, why);
}

Address checked_address(const Device& device, const ibv_ah_attr& attributes) {
  const bool has_grh = attributes.is_global != 0;
  if (attributes.port_num != 1 || attributes.dlid == 0 || attributes.sl > 15) {
    refuse(device, "an address has a bad port, LID or SL");
  }
  if (!has_grh && (device.port.spec.requires_grh || Lid{attributes.dlid} >= first_multicast_lid)) {
    refuse(device, "an address lacks the GRH that multicast, or this port, requires");
  }
  return {Lid{attributes.dlid}, attributes.sl, has_grh, load<Gid>(&attributes.grh.dgid)};
}

void change_state(Qp& qp, const ibv_qp_attr& attributes, int mask) {
  const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? attributes.qp_state : qp.actual_state.load();
  check_transition(qp, to, mask);
  check_values(qp, attributes, mask);
  apply(qp, attributes, mask);
  qp.state = to;
  if (to == IBV_QPS_RESET) {
    qp.reset();
  } else if (to == IBV_QPS_ERR) {
    qp.stop();
  } else {
    qp.actual_state = to;
  }
}

}  // namespace ipoib::hca::soft
