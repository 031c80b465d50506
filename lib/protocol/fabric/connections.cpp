#include "protocol/fabric/connections.hpp"

namespace ipoib::fabric {
namespace {

constexpr uint32_t most_sends = 8;  // about ten seconds
constexpr Duration first_repeat = 300ms;
constexpr Duration longest_repeat = 2s;
constexpr Duration longest_extension = 30s;

}  // namespace

std::string_view to_string(ConnectionState state) {
  switch (state) {
    case ConnectionState::backing_off: return "backing off";
    case ConnectionState::request_sent: return "connecting";
    case ConnectionState::reply_sent: return "accepting";
    case ConnectionState::established: return "established";
    case ConnectionState::disconnecting: return "disconnecting";
    case ConnectionState::timewait: return "timewait";
  }
  return "unknown";
}

std::string_view to_string(Direction direction) {
  return direction == Direction::outgoing ? "outgoing" : "incoming";
}

Connections::Connections(Send send, uint64_t seed, ConnectionLimits limits)
    : send_(std::move(send)),
      random_(seed),
      limits_(limits),
      next_id_(uint32_t(random_.next())),
      next_transaction_(uint32_t(random_.next())) {}

CmInterface Connections::add_interface(ConnectionOwner& owner, Pkey pkey, std::vector<Qpn> ud_qpns,
                                       uint32_t receive_size) {
  const CmInterface interface{next_interface_++};
  interfaces_.emplace(interface, Interface{&owner, pkey, {}, receive_size});
  set_ud_qpns(interface, std::move(ud_qpns));
  return interface;
}

void Connections::set_ud_qpns(CmInterface interface, std::vector<Qpn> ud_qpns) {
  std::erase_if(listeners_, [&](const auto& entry) { return entry.second == interface; });
  for (const Qpn qpn : ud_qpns) listeners_[qpn] = interface;
  interfaces_.at(interface).ud_qpns = std::move(ud_qpns);
}

ConnectionOwner& Connections::owner_of(const Connection& connection) {
  return *interfaces_.at(connection.interface).owner;
}

Connections::Connection* Connections::create(CmInterface interface, Direction direction,
                                             const Peer& peer, Qpn local_ud_qpn,
                                             const CmAddress& address, Instant now) {
  while (next_id_ == 0 || connections_.contains(CommId{next_id_})) ++next_id_;
  const CommId id{next_id_++};
  const auto qpn = interfaces_.at(interface).owner->create_qp(id, direction, peer, local_ud_qpn);
  if (!qpn) return nullptr;
  ++counts_[size_t(direction)];
  by_gid_.emplace(peer.gid, id);
  Connection& connection = connections_[id];
  connection = {.id = id,
                .interface = interface,
                .direction = direction,
                .peer = peer,
                .local_ud_qpn = local_ud_qpn,
                .address = address,
                .state = direction == Direction::outgoing ? ConnectionState::request_sent
                                                          : ConnectionState::reply_sent,
                .since = now,
                .last_used = now,
                .qpn = *qpn};
  return &connection;
}

Connections::Connection* Connections::match(const CmAddress& from, const CmMessage& message) {
  CommId id = message.receiver_id;
  if (const auto* reject = std::get_if<CmReject>(&message.body);
      reject != nullptr && reject->ca_guid) {
    const auto known = by_remote_id_.find({*reject->ca_guid, message.sender_id});
    if (known != by_remote_id_.end()) id = known->second;
  }
  const auto found = connections_.find(id);
  if (found == connections_.end()) return nullptr;
  Connection& connection = found->second;
  const bool right_sender =
      (from.lid == connection.address.lid || from.lid == connection.parameters.remote_lid) &&
      from.pkey.same_partition(connection.address.pkey);
  // A REJ from a peer that has no such connection has no ID of its own.
  const bool right_id =
      connection.state == ConnectionState::request_sent ||
      message.sender_id == connection.remote_id ||
      (connection.state == ConnectionState::reply_sent && message.sender_id == CommId{});
  return right_sender && right_id ? &connection : nullptr;
}

std::vector<CommId> Connections::connections_with(const Gid& gid) const {
  std::vector<CommId> ids;
  for (auto at = by_gid_.lower_bound({gid, CommId{}}); at != by_gid_.end() && at->first == gid;
       ++at) {
    ids.push_back(at->second);
  }
  return ids;
}

// A peer that offers a QP to which we are still connected has restarted, or the offer is an old
// one. Either way neither can be trusted.
bool Connections::claim_remote_qp(Guid ca, Qpn qpn, Instant now) {
  const auto found = by_remote_qp_.find({ca, qpn});
  if (found == by_remote_qp_.end()) return true;
  ++counters_.stale;
  close(connections_.at(found->second), "the peer has restarted", now);
  return false;
}

void Connections::identify_remote(Connection& connection, CommId remote_id, Guid ca) {
  connection.remote_id = remote_id;
  connection.remote_ca = ca;
  by_remote_id_[{ca, remote_id}] = connection.id;
  by_remote_qp_[{ca, connection.parameters.remote_qpn}] = connection.id;
}

CmMessage Connections::message_for(const Connection& connection, const CmBody& body) {
  return {
      .transaction = next_transaction_++,
      .sender_id = connection.id,
      .receiver_id = connection.remote_id,
      .body = body,
      .private_data = {connection.local_ud_qpn, interfaces_.at(connection.interface).receive_size}};
}

void Connections::send_until_answered(Connection& connection, const CmMessage& message,
                                      Instant now) {
  connection.unanswered = message;
  connection.sends = 0;
  send_again(connection, now);
}

void Connections::send_again(Connection& connection, Instant now) {
  if (connection.sends++ > 0) ++counters_.repeats;
  timers_.set(connection.id,
              now + random_.back_off(connection.sends, first_repeat, longest_repeat));
  if (port_) send_(connection.address, encode(connection.unanswered));
}

void Connections::answer(const CmAddress& to, const CmMessage& question, const CmBody& body) {
  send_(to, encode(CmMessage{.transaction = question.transaction,
                             .sender_id = question.receiver_id,
                             .receiver_id = question.sender_id,
                             .body = body}));
}

void Connections::on_mad(const CmAddress& from, const Mad& mad, Instant now) {
  const auto message = decode_cm(mad);
  if (!message) {
    ++counters_.malformed;
  } else if (!port_) {
    ++counters_.unmatched;
  } else {
    dispatch(from, *message, now);
    notify(now);
  }
}

void Connections::dispatch(const CmAddress& from, const CmMessage& message, Instant now) {
  const CmBody& body = message.body;
  if (std::holds_alternative<CmRequest>(body)) return on_request(from, message, now);
  if (std::holds_alternative<CmReply>(body)) return on_reply(from, message, now);
  if (std::holds_alternative<CmDisconnect>(body)) return on_disconnect(from, message, now);

  Connection* connection = match(from, message);
  if (connection == nullptr) {
    ++counters_.unmatched;
  } else if (const auto* receipt = std::get_if<CmReceipt>(&body)) {
    on_receipt(*connection, *receipt, now);
  } else if (const auto* reject = std::get_if<CmReject>(&body)) {
    on_reject(*connection, *reject, now);
  } else if (std::holds_alternative<CmReady>(body)) {
    if (connection->state == ConnectionState::reply_sent) establish_incoming(*connection, now);
  } else if (connection->state == ConnectionState::disconnecting) {
    enter_timewait(*connection, now);
  }
}

// Each extension uses up a repeat, so a peer cannot keep a QP waiting for ever.
void Connections::on_receipt(Connection& connection, const CmReceipt& receipt, Instant now) {
  const bool awaited =
      (receipt.subject == CmSubject::request &&
       connection.state == ConnectionState::request_sent) ||
      (receipt.subject == CmSubject::reply && connection.state == ConnectionState::reply_sent);
  if (!awaited || connection.sends >= most_sends) return;
  ++connection.sends;
  timers_.set(connection.id,
              now + std::min(time_of(receipt.service_timeout), longest_extension) + first_repeat);
}

void Connections::on_reject(Connection& connection, const CmReject& reject, Instant now) {
  if (connection.state == ConnectionState::request_sent &&
      reject.reason == RejectReason::invalid_service_id) {
    RcPeer& rc_peer = rc_peers_.at({connection.interface, connection.peer});
    rc_peer.use_rfc_service = !rc_peer.use_rfc_service;
  }
  closed_by_peer(connection, fmt::format("the peer refused: {}", reject.reason), now);
}

void Connections::on_disconnect(const CmAddress& from, const CmMessage& message, Instant now) {
  Connection* connection = match(from, message);
  if (connection != nullptr &&
      std::get<CmDisconnect>(message.body).receiver_qpn != connection->qpn) {
    ++counters_.unmatched;
    return;
  }
  // Even for an unknown connection: our first answer may have been lost.
  answer(from, message, CmDisconnected{});
  if (connection != nullptr) closed_by_peer(*connection, "the peer disconnected", now);
}

void Connections::advance(Instant now) {
  while (const auto id = timers_.pop_due(now)) on_timer(connections_.at(*id), now);
  advance_targets(now);
  notify(now);
}

void Connections::on_timer(Connection& connection, Instant now) {
  const ConnectionState state = connection.state;
  if (state == ConnectionState::timewait) {
    erase(connection);
  } else if (state == ConnectionState::established) {
    check_incoming(connection, now);
  } else if (state == ConnectionState::reply_sent &&
             owner_of(connection).connection_was_used(connection.id)) {
    establish_incoming(connection, now);  // data is as good as the RTU that was lost
  } else if (connection.sends < most_sends) {
    send_again(connection, now);
  } else if (state == ConnectionState::disconnecting) {
    enter_timewait(connection, now);
  } else {
    close(connection, "the peer does not answer", now);
  }
}

std::vector<ConnectionInfo> Connections::list(CmInterface interface, const Gid& from,
                                              size_t most) const {
  std::vector<ConnectionInfo> rows;
  for (auto at = by_gid_.lower_bound({from, CommId{}}); at != by_gid_.end() && rows.size() < most;
       ++at) {
    const Connection& connection = connections_.at(at->second);
    if (connection.interface != interface) continue;
    rows.push_back({connection.peer, connection.direction, connection.state, connection.qpn,
                    connection.parameters.remote_qpn, connection.largest_message,
                    connection.since});
    if (connection.state == ConnectionState::request_sent) {
      rows.back().last_failure = rc_peers_.at({interface, connection.peer}).last_failure;
    }
  }
  const size_t connected = rows.size();
  for (auto at = rc_peers_.lower_bound({interface, Peer{from}}); at != rc_peers_.end(); ++at) {
    const auto& [key, rc_peer] = *at;
    if (key.first != interface || rows.size() - connected == most) break;
    if (!rc_peer.wanted || rc_peer.connection) continue;
    rows.push_back({.peer = key.second,
                    .direction = Direction::outgoing,
                    .state = ConnectionState::backing_off,
                    .since = rc_peer.since,
                    .last_failure = rc_peer.last_failure});
  }
  std::ranges::sort(rows, {}, [](const ConnectionInfo& row) {
    return std::tuple(row.peer, row.direction, row.local_qpn);
  });
  rows.resize(std::min(rows.size(), most));
  return rows;
}

}  // namespace ipoib::fabric
