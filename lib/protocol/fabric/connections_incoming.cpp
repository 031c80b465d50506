#include "protocol/fabric/connections.hpp"

namespace ipoib::fabric {
namespace {

constexpr uint8_t endless_rnr_retries = 7;  // so the peer survives a moment with no receive buffers
constexpr uint8_t target_ack_delay = 15;
constexpr uint8_t failover_unsupported = 1;
constexpr Duration idle_enough_to_evict = 10s;

QpParameters parameters_for(const CmAddress& from, const CmRequest& request, Lid our_lid,
                            uint32_t receive_psn) {
  const CmPath& path = request.path;
  return {.remote_qpn = request.qpn,
          .local_lid = path.remote_lid == permissive_lid ? our_lid : path.remote_lid,
          .remote_lid = path.local_lid == permissive_lid ? from.lid : path.local_lid,
          .remote_gid = path.local_gid,
          .sl = path.sl,
          .rate = path.rate,
          .traffic_class = path.traffic_class,
          .flow_label = path.flow_label,
          .hop_limit = path.hop_limit,
          .mtu_code = request.mtu_code,
          .receive_psn = receive_psn,
          .send_psn = request.starting_psn,
          .ack_timeout = path.ack_timeout,
          .retry_count = request.retry_count,
          .rnr_retry_count = request.rnr_retry_count};
}

}  // namespace

void Connections::on_request(const CmAddress& from, const CmMessage& message, Instant now) {
  const auto& request = std::get<CmRequest>(message.body);
  std::optional<RejectReason> refusal;
  const auto known = by_remote_id_.find({request.ca_guid, message.sender_id});
  if (known == by_remote_id_.end()) {
    refusal = accept(from, message, now);
  } else if (const Connection& connection = connections_.at(known->second);
             connection.state == ConnectionState::reply_sent) {
    ++counters_.repeats;
    send_(connection.address, encode(connection.unanswered));
  } else if (connection.state != ConnectionState::established) {
    refusal = RejectReason::stale_connection;
  }
  if (!refusal) return;
  ++counters_.refused;
  answer(from, message, CmReject{CmSubject::request, *refusal});
}

std::optional<RejectReason> Connections::find_fault(const CmAddress& from,
                                                    const CmRequest& request) const {
  const auto qpn = service_qpn(request.service_id);
  if (!qpn || !listeners_.contains(*qpn)) return RejectReason::invalid_service_id;
  const Pkey pkey = interfaces_.at(listeners_.at(*qpn)).pkey;
  if (request.path.remote_gid != port_->gid || !pkey.same_partition(request.pkey) ||
      !pkey.same_partition(from.pkey)) {
    return RejectReason::invalid_gid;
  }
  if (request.transport != CmRequest::reliable_connection) return RejectReason::invalid_transport;
  const Lid lid = request.path.local_lid;
  if (lid == Lid{} || (lid >= first_multicast_lid && lid != permissive_lid)) {
    return RejectReason::invalid_lid;
  }
  const uint16_t mtu = mtu_bytes(request.mtu_code);
  // Both ends of a connection must use the same MTU, so this one cannot be clamped.
  if (mtu == 0 || mtu > port_->mtu || request.mtu_code > largest_mtu_code) {
    return RejectReason::invalid_mtu;
  }
  return std::nullopt;
}

std::optional<RejectReason> Connections::accept(const CmAddress& from, const CmMessage& message,
                                                Instant now) {
  const auto& request = std::get<CmRequest>(message.body);
  if (const auto fault = find_fault(from, request)) return fault;
  if (!claim_remote_qp(request.ca_guid, request.qpn, now)) return RejectReason::stale_connection;
  if (count(Direction::incoming) >= limits_.incoming) {
    make_room(now);
    return RejectReason::no_resources;
  }

  const Qpn ud_qpn = *service_qpn(request.service_id);
  const Peer peer{request.path.local_gid, message.private_data.ud_qpn};
  Connection* connection =
      create(listeners_.at(ud_qpn), Direction::incoming, peer, ud_qpn, from, now);
  if (connection == nullptr) return RejectReason::no_qp;
  connection->parameters =
      parameters_for(from, request, port_->lid, uint32_t(random_.next() & 0xffffff));
  if (!owner_of(*connection).make_ready_to_receive(connection->id, connection->parameters)) {
    erase(*connection);
    return RejectReason::no_resources;
  }

  identify_remote(*connection, message.sender_id, request.ca_guid);
  connection->largest_message = message.private_data.receive_size;
  CmMessage reply =
      message_for(*connection, CmReply{.qpn = connection->qpn,
                                       .starting_psn = connection->parameters.receive_psn,
                                       .target_ack_delay = target_ack_delay,
                                       .failover = failover_unsupported,
                                       .rnr_retry_count = endless_rnr_retries,
                                       .srq = true,
                                       .ca_guid = port_->ca_guid});
  reply.transaction = message.transaction;
  send_until_answered(*connection, reply, now);
  return std::nullopt;
}

void Connections::establish_incoming(Connection& connection, Instant now) {
  connection.state = ConnectionState::established;
  connection.since = connection.last_used = now;
  timers_.set(connection.id, now + incoming_idle_interval);
  ++counters_.accepted;

  // A peer keeps one connection to each address, so an earlier one is left from before a restart.
  for (const CommId id : connections_with(connection.peer.gid)) {
    Connection& other = connections_.at(id);
    if (id != connection.id && other.direction == Direction::incoming &&
        other.state == ConnectionState::established && other.peer == connection.peer &&
        other.local_ud_qpn == connection.local_ud_qpn &&
        int32_t(uint32_t(connection.id) - uint32_t(id)) > 0) {
      close(other, {}, now);
    }
  }
}

void Connections::check_incoming(Connection& connection, Instant now) {
  if (owner_of(connection).connection_was_used(connection.id)) connection.last_used = now;
  if (now - connection.last_used >= incoming_idle_interval) {
    close(connection, {}, now);
  } else {
    timers_.set(connection.id, connection.last_used + incoming_idle_interval);
  }
}

// Linux has no fallback to UD, so a peer that we refuse is cut off. It asks again with each packet,
// and gets in once an idle connection has gone.
void Connections::make_room(Instant now) {
  if (!evictions_.take(now)) return;
  constexpr size_t candidates = 64;
  for (size_t i = 0; i < std::min(candidates, connections_.size()); ++i) {
    auto next = connections_.upper_bound(last_eviction_candidate_);
    if (next == connections_.end()) next = connections_.begin();
    last_eviction_candidate_ = next->first;
    Connection& connection = next->second;
    if (connection.direction != Direction::incoming ||
        connection.state != ConnectionState::established) {
      continue;
    }
    if (owner_of(connection).connection_was_used(connection.id)) connection.last_used = now;
    if (now - connection.last_used >= idle_enough_to_evict) return close(connection, {}, now);
  }
}

}  // namespace ipoib::fabric
