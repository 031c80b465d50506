#include "protocol/fabric/connections.hpp"

namespace ipoib::fabric {
namespace {

// Linux goes on sending for about two seconds after it has answered a DREQ.
constexpr Duration shortest_timewait = 3s;
constexpr Duration longest_timewait = 10s;

bool is_closing(ConnectionState state) {
  return state == ConnectionState::disconnecting || state == ConnectionState::timewait;
}

template <typename Key>
void unindex(std::map<Key, CommId>& index, const Key& key, CommId id) {
  const auto found = index.find(key);
  if (found != index.end() && found->second == id) index.erase(found);
}

}  // namespace

void Connections::set_port(const std::optional<CmPort>& port, Instant now) {
  if (port == port_) return;
  port_ = port;
  for (auto at = connections_.begin(); at != connections_.end();) {
    close((at++)->second, "our port has changed", now);
  }
  for (auto& [key, rc_peer] : rc_peers_) {
    rc_peer.failures = 0;
    rc_peer.not_before = now;
    if (rc_peer.wanted) attempts_.set(key, now);
  }
  notify(now);
}

void Connections::remove_interface(CmInterface interface) {
  for (auto at = connections_.begin(); at != connections_.end();) {
    Connection& connection = (at++)->second;
    if (connection.interface != interface) continue;
    say_farewell(connection);
    retire(connection);
    erase(connection);
  }
  std::erase_if(rc_peers_, [&](const auto& entry) {
    if (entry.first.first != interface) return false;
    for (auto* agenda : {&attempts_, &patience_ends_, &idle_checks_}) agenda->cancel(entry.first);
    return true;
  });
  set_ud_qpns(interface, {});
  interfaces_.erase(interface);
}

void Connections::reset_peer(CmInterface interface, const Gid& gid, Instant now) {
  for (const CommId id : connections_with(gid)) {
    Connection& connection = connections_.at(id);
    if (connection.interface == interface) close(connection, "the path has changed", now);
  }
  for (auto at = rc_peers_.lower_bound({interface, {gid, Qpn{}}});
       at != rc_peers_.end() && at->first.first == interface && at->first.second.gid == gid; ++at) {
    at->second.failures = 0;
    at->second.not_before = now;
    if (at->second.wanted) attempts_.set(at->first, now);
  }
  notify(now);
}

void Connections::on_qp_error(CommId id, Instant now) {
  const auto found = connections_.find(id);
  if (found == connections_.end() || !found->second.has_qp) return;
  ++counters_.qp_errors;
  close(found->second, "the QP failed", now);
  if (connections_.contains(id)) release_qp(connections_.at(id));
  notify(now);
}

// Sends a REJ or a DREQ once, for a connection that is about to be erased.
void Connections::say_farewell(const Connection& connection) {
  if (!port_ || connection.state == ConnectionState::timewait) return;
  const CmBody body =
      connection.state == ConnectionState::request_sent
          ? CmBody{CmReject{CmSubject::other, RejectReason::timeout, port_->ca_guid}}
          : CmBody{CmDisconnect{connection.parameters.remote_qpn}};
  send_(connection.address, encode(message_for(connection, body)));
}

// It may erase this connection, but no other.
void Connections::close(Connection& connection, std::string_view cause, Instant now) {
  if (is_closing(connection.state)) return;
  retire(connection);
  tell_target(connection, cause, now);
  if (connection.state == ConnectionState::request_sent) {
    say_farewell(connection);
    erase(connection);
    return;
  }
  connection.state = ConnectionState::disconnecting;
  connection.since = now;
  send_until_answered(connection,
                      message_for(connection, CmDisconnect{connection.parameters.remote_qpn}), now);
}

void Connections::closed_by_peer(Connection& connection, std::string_view cause, Instant now) {
  if (connection.state == ConnectionState::timewait) return;
  retire(connection);
  tell_target(connection, cause, now);
  if (connection.state == ConnectionState::request_sent) {
    erase(connection);
  } else {
    enter_timewait(connection, now);
  }
}

void Connections::retire(Connection& connection) {
  unindex(by_remote_qp_, {connection.remote_ca, connection.parameters.remote_qpn}, connection.id);
  if (connection.direction == Direction::outgoing &&
      connection.state == ConnectionState::established) {
    owner_of(connection).stop_sending(connection.id, connection.peer);
  }
}

// The QP goes on receiving, and its QPN is not reused while packets may still be in flight.
void Connections::enter_timewait(Connection& connection, Instant now) {
  connection.state = ConnectionState::timewait;
  connection.since = now;
  timers_.set(connection.id, now + std::clamp(2 * time_of(connection.parameters.ack_timeout),
                                              shortest_timewait, longest_timewait));
}

void Connections::release_qp(Connection& connection) {
  if (std::exchange(connection.has_qp, false)) owner_of(connection).destroy_qp(connection.id);
}

void Connections::erase(Connection& connection) {
  const CommId id = connection.id;
  release_qp(connection);
  timers_.cancel(id);
  unindex(by_remote_id_, {connection.remote_ca, connection.remote_id}, id);
  by_gid_.erase({connection.peer.gid, id});
  --counts_[size_t(connection.direction)];
  connections_.erase(id);
}

}  // namespace ipoib::fabric
