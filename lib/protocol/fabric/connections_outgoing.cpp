#include "protocol/fabric/connections.hpp"

namespace ipoib::fabric {
namespace {

constexpr Duration first_back_off = 250ms;
constexpr Duration longest_back_off = 30s;
constexpr Duration proven_after = 10s;

// Linux ignores a repeated REQ, and repeats a lost REP after this long: half a second.
constexpr uint8_t response_timeout = 17;
constexpr uint8_t most_cm_retries = 15;
// With these, a peer that has vanished fails the QP in about two seconds.
constexpr uint8_t shortest_ack_timeout = 14;
constexpr uint8_t longest_ack_timeout = 17;
constexpr uint8_t retry_count = 3;
constexpr uint8_t rnr_retry_count = 6;  // Linux hands it back in its REP

QpParameters parameters_for(const PathRecord& path, uint32_t receive_psn) {
  return {.local_lid = path.slid,
          .remote_lid = path.dlid,
          .remote_gid = path.dgid,
          .sl = path.sl,
          .rate = path.rate.code,
          .traffic_class = path.traffic_class,
          .flow_label = path.flow_label,
          .hop_limit = path.hop_limit,
          .mtu_code = std::min(path.mtu.code, largest_mtu_code),
          .receive_psn = receive_psn,
          .ack_timeout = std::clamp(uint8_t(path.packet_life.code + 1), shortest_ack_timeout,
                                    longest_ack_timeout),
          .retry_count = retry_count};
}

}  // namespace

Reachability Connections::connect(CmInterface interface, const Peer& peer, Instant now) {
  const RcPeerKey key{interface, peer};
  if (rc_peers_.size() >= limits_.peers && !rc_peers_.contains(key)) {
    return Reachability::datagram_only;
  }
  RcPeer& rc_peer = rc_peers_[key];
  if (!std::exchange(rc_peer.wanted, true)) {
    rc_peer.since = now;
    rc_peer.overdue = false;
    rc_peer.last_failure.clear();
    patience_ends_.set(key, now + patience);
    idle_checks_.set(key, now + outgoing_idle_interval);
    if (now < rc_peer.not_before) {
      attempts_.set(key, rc_peer.not_before);
    } else {
      attempt(key, rc_peer, now);
    }
  }
  if (rc_peer.connection &&
      connections_.at(*rc_peer.connection).state == ConnectionState::established) {
    return Reachability::connected;
  }
  return rc_peer.overdue ? Reachability::datagram_only : Reachability::connecting;
}

void Connections::disconnect(CmInterface interface, const Peer& peer, Instant now) {
  const RcPeerKey key{interface, peer};
  forget(key, now);
  std::erase_if(notifications_, [&](const Notification& note) { return note.rc_peer == key; });
}

void Connections::forget(const RcPeerKey& key, Instant now) {
  const auto node = rc_peers_.extract(key);
  if (!node) return;
  for (auto* agenda : {&attempts_, &patience_ends_, &idle_checks_}) agenda->cancel(key);
  if (const auto id = node.mapped().connection) close(connections_.at(*id), {}, now);
}

void Connections::attempt(const RcPeerKey& key, RcPeer& rc_peer, Instant now) {
  const auto& [interface_id, peer] = key;
  const Interface& interface = interfaces_.at(interface_id);
  if (!port_ || interface.ud_qpns.empty()) {
    return attempt_failed(key, rc_peer, "our port is not ready", now);
  }
  if (count(Direction::outgoing) >= limits_.outgoing) {
    return attempt_failed(
        key, rc_peer, fmt::format("the limit of {} connections is reached", limits_.outgoing), now);
  }
  const PathRecord* found = interface.owner->path_to(peer.gid);
  if (found == nullptr) return attempt_failed(key, rc_peer, "there is no path to the peer", now);
  const PathRecord path = *found;

  CmAddress address{.lid = path.dlid, .sl = path.sl, .pkey = interface.pkey};
  if (path.hop_limit > 0 || port_->requires_grh) address.gid = peer.gid;
  Connection* connection =
      create(interface_id, Direction::outgoing, peer, interface.ud_qpns.front(), address, now);
  if (connection == nullptr) return attempt_failed(key, rc_peer, "we could not create a QP", now);
  rc_peer.connection = connection->id;
  connection->parameters = parameters_for(path, uint32_t(random_.next() & 0xffffff));
  send_until_answered(*connection,
                      message_for(*connection, request_for(*connection, rc_peer, path)), now);
}

CmRequest Connections::request_for(const Connection& connection, const RcPeer& rc_peer,
                                   const PathRecord& path) {
  const uint64_t prefix = rc_peer.use_rfc_service ? rfc_service_prefix : linux_service_prefix;
  return {.service_id = prefix | uint32_t(connection.peer.qpn),
          .ca_guid = port_->ca_guid,
          .qpn = connection.qpn,
          .remote_response_timeout = response_timeout,
          .starting_psn = connection.parameters.receive_psn,
          .local_response_timeout = response_timeout,
          .retry_count = retry_count,
          .pkey = connection.address.pkey.as_full_member(),
          .mtu_code = connection.parameters.mtu_code,
          .rnr_retry_count = rnr_retry_count,
          .max_cm_retries = most_cm_retries,
          .srq = true,
          .path = {.local_lid = path.slid,
                   .remote_lid = path.dlid,
                   .local_gid = port_->gid,
                   .remote_gid = connection.peer.gid,
                   .flow_label = path.flow_label,
                   .rate = path.rate.code,
                   .traffic_class = path.traffic_class,
                   .hop_limit = path.hop_limit,
                   .sl = path.sl,
                   .subnet_local = path.hop_limit <= 1,
                   .ack_timeout = connection.parameters.ack_timeout}};
}

void Connections::attempt_failed(const RcPeerKey& key, RcPeer& rc_peer, std::string_view cause,
                                 Instant now) {
  ++counters_.failed_attempts;
  rc_peer.last_failure = cause;
  attempts_.set(key, now + random_.back_off(++rc_peer.failures, first_back_off, longest_back_off));
}

void Connections::on_reply(const CmAddress& from, const CmMessage& message, Instant now) {
  Connection* connection = match(from, message);
  if (connection == nullptr || connection->direction != Direction::outgoing) {
    ++counters_.unmatched;
    answer(from, message, CmReject{CmSubject::reply, RejectReason::invalid_comm_id});
  } else if (connection->state == ConnectionState::request_sent) {
    take_reply(*connection, message, now);
  } else if (connection->state == ConnectionState::established) {
    send_(connection->address, encode(message_for(*connection, CmReady{})));
  }
}

void Connections::take_reply(Connection& connection, const CmMessage& message, Instant now) {
  const auto& reply = std::get<CmReply>(message.body);
  const auto refuse = [&](RejectReason reason, std::string_view cause) {
    answer(connection.address, message, CmReject{CmSubject::reply, reason});
    tell_target(connection, cause, now);
    erase(connection);
  };
  if (message.private_data.receive_size <= sizeof(IpoibHeader)) {
    return refuse(RejectReason::consumer, "the peer offers no room for a packet");
  }
  if (!claim_remote_qp(reply.ca_guid, reply.qpn, now)) {
    return refuse(RejectReason::stale_connection, "the peer has restarted");
  }
  QpParameters& parameters = connection.parameters;
  parameters.remote_qpn = reply.qpn;
  parameters.send_psn = reply.starting_psn;
  parameters.rnr_retry_count = reply.rnr_retry_count;
  ConnectionOwner& owner = owner_of(connection);
  if (!owner.make_ready_to_receive(connection.id, parameters) ||
      !owner.make_ready_to_send(connection.id, parameters)) {
    return refuse(RejectReason::no_resources, "we could not set up the QP");
  }

  identify_remote(connection, message.sender_id, reply.ca_guid);
  connection.largest_message = std::min(message.private_data.receive_size, largest_message);
  connection.state = ConnectionState::established;
  connection.since = now;
  timers_.cancel(connection.id);
  ++counters_.opened;
  send_(connection.address, encode(message_for(connection, CmReady{})));

  const RcPeerKey key{connection.interface, connection.peer};
  patience_ends_.cancel(key);
  notifications_.push_back({Notification::established, key});
}

// The connection is ending. A failed attempt is repeated; a working one waits for the next packet.
void Connections::tell_target(const Connection& connection, std::string_view cause, Instant now) {
  const RcPeerKey key{connection.interface, connection.peer};
  const auto found = rc_peers_.find(key);
  if (found == rc_peers_.end() || found->second.connection != connection.id) return;
  RcPeer& rc_peer = found->second;
  rc_peer.connection.reset();
  if (connection.state == ConnectionState::request_sent) {
    return attempt_failed(key, rc_peer, cause, now);
  }
  // Connections that keep failing as soon as they are made must not churn.
  rc_peer.failures = now - connection.since >= proven_after ? 0 : rc_peer.failures + 1;
  rc_peer.not_before =
      rc_peer.failures < 2
          ? now
          : now + random_.back_off(rc_peer.failures - 1, first_back_off, longest_back_off);
  rc_peer.wanted = false;
  rc_peer.last_failure = cause;
  idle_checks_.set(key, rc_peer.not_before + proven_after);
  notifications_.push_back({Notification::closed, key, std::string(cause)});
}

void Connections::advance_targets(Instant now) {
  while (const auto key = attempts_.pop_due(now)) attempt(*key, rc_peers_.at(*key), now);
  while (const auto key = patience_ends_.pop_due(now)) {
    RcPeer& rc_peer = rc_peers_.at(*key);
    rc_peer.overdue = true;
    if (rc_peer.last_failure.empty()) rc_peer.last_failure = "the peer does not answer";
    notifications_.push_back({Notification::failed, *key, rc_peer.last_failure});
  }
  while (const auto key = idle_checks_.pop_due(now)) {
    const bool wanted = rc_peers_.at(*key).wanted;
    if (wanted && interfaces_.at(key->first).owner->peer_was_used(key->second)) {
      idle_checks_.set(*key, now + outgoing_idle_interval);
      continue;
    }
    forget(*key, now);
    if (wanted) notifications_.push_back({Notification::closed, *key, "idle"});
  }
}

// Runs last, when our state is consistent. A callback may make a later notification stale.
void Connections::notify(Instant now) {
  if (std::exchange(notifying_, true)) return;
  while (!notifications_.empty()) {
    const Notification note = std::move(notifications_.front());
    notifications_.pop_front();
    const auto& [interface, peer] = note.rc_peer;
    if (!interfaces_.contains(interface)) continue;
    ConnectionOwner& owner = *interfaces_.at(interface).owner;
    const auto found = rc_peers_.find(note.rc_peer);
    const bool wanted = found != rc_peers_.end() && found->second.wanted;
    if (note.kind == Notification::closed) {
      if (!wanted) owner.connection_closed(peer, note.cause, now);
    } else if (note.kind == Notification::failed) {
      if (wanted) owner.connection_failed(peer, note.cause, now);
    } else if (wanted && found->second.connection) {
      const Connection& connection = connections_.at(*found->second.connection);
      if (connection.state != ConnectionState::established) continue;
      owner.connection_established(connection.id, peer, connection.largest_message, now);
    }
  }
  notifying_ = false;
}

}  // namespace ipoib::fabric
