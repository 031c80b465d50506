#include "infiniband/soft/host_connections.hpp"

#include <algorithm>
#include <array>

#include "infiniband/soft/switch.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib::hca::soft {
namespace {

// What Linux does.
constexpr uint8_t response_timeout = 20;
constexpr Duration repeat_interval = 6400ms;
constexpr uint8_t most_repeats = 15;
constexpr Duration idle_limit = 60s;
constexpr Duration timewait = 2s;  // it goes on sending for so long after a DREQ
constexpr uint8_t ack_timeout = 19;
constexpr size_t most_held_while_connecting = 3;

}  // namespace

HostConnections::Connection& HostConnections::create(HostIndex host, const HostQp& qp) {
  const CommId id{++last_id_};
  return connections_[{host, id}] = {.host = host, .id = id, .qpn = subnet_.take_qpn(), .qp = qp};
}

HostConnections::Connection* HostConnections::find_if(
    HostIndex host, const std::function<bool(const Connection&)>& wanted) {
  for (auto entry = connections_.lower_bound({host, {}});
       entry != connections_.end() && entry->first.first == host; ++entry) {
    if (wanted(entry->second)) return &entry->second;
  }
  return nullptr;
}

void HostConnections::publish(const Connection& connection) {
  const Subnet::Freeze freeze(subnet_);
  subnet_.host_qps[connection.qpn] = connection.qp;
}

void HostConnections::schedule(Connection& connection, Instant due) {
  const Key key{connection.host, connection.id};
  timers_.erase({connection.due, key});
  timers_.emplace(connection.due = due, key);
}

void HostConnections::remove(Connection& connection) {
  const Subnet::Freeze freeze(subnet_);
  const Key key{connection.host, connection.id};
  for (size_t i = 0; i < connection.held.size(); ++i) subnet_.lose(Loss::no_connection);
  subnet_.host_qps.erase(connection.qpn);
  timers_.erase({connection.due, key});
  connections_.erase(key);
}

void HostConnections::disconnect(Connection& connection) {
  if (connection.state == State::replying || connection.state == State::established) {
    tell(connection.host, connection.qp.peer_lid,
         {subnet_.dice.next(), connection.id, connection.peer_id,
          CmDisconnect{connection.qp.peer_qpn}});
  }
  remove(connection);
}

void HostConnections::tell(HostIndex host, Lid to, const CmMessage& message) {
  const HostPort& port = subnet_.hosts[host];
  network_.send({.slid = port.lid,
                 .dlid = to,
                 .pkey = port.pkey,
                 .sgid = port.gid,
                 .bytes = encode(message)});
}

void HostConnections::set_refuses(HostIndex host, bool refuses) {
  if (refuses) {
    refusing_.insert(host);
  } else {
    refusing_.erase(host);
  }
}

void HostConnections::disconnect_all(HostIndex host) {
  while (Connection* any = find_if(host, [](const auto&) { return true; })) disconnect(*any);
}

void HostConnections::forget_all(HostIndex host) {
  while (Connection* any = find_if(host, [](const auto&) { return true; })) remove(*any);
}

void HostConnections::add_counts(HostIndex host, HostStatus& status) const {
  for (auto entry = connections_.lower_bound({host, {}});
       entry != connections_.end() && entry->first.first == host; ++entry) {
    if (entry->second.state != State::established) continue;
    ++(entry->second.qp.opened_by_host ? status.connections_opened : status.connections_accepted);
  }
}

HostConnections::Connection* HostConnections::open(HostIndex host, const IpoibAddress& to) {
  const Port* port = subnet_.port_with(to.gid);
  if (port == nullptr) return nullptr;
  const HostPort& own = subnet_.hosts[host];
  const uint16_t mtu = std::min(own.mtu, port->spec.mtu);
  Connection& connection =
      create(host, {.host = host, .peer_lid = port->lid, .path_mtu = mtu, .opened_by_host = true});
  connection.peer = to;
  connection.opening = {
      .transaction = subnet_.dice.next(),
      .sender_id = connection.id,
      .body = CmRequest{.service_id = linux_service_prefix | uint32_t(to.qpn),
                        .ca_guid = own.gid.guid(),
                        .qpn = connection.qpn,
                        .responder_resources = 4,
                        .remote_response_timeout = response_timeout,
                        .local_response_timeout = response_timeout,
                        .pkey = own.pkey,
                        .mtu_code = mtu_code(mtu),
                        .max_cm_retries = most_repeats,
                        .srq = true,
                        .path = {.local_lid = own.lid,
                                 .remote_lid = port->lid,
                                 .local_gid = own.gid,
                                 .remote_gid = port->gid,
                                 .rate = port->spec.rate,
                                 .ack_timeout = ack_timeout}},
      .private_data = {subnet_.station_at(own.lid).qpn, specs_[host].receive_size}};
  tell(host, port->lid, connection.opening);
  schedule(connection, subnet_.now() + repeat_interval);
  return &connection;
}

void HostConnections::send(HostIndex host, const IpoibAddress& to, Bytes ip_packet) {
  Connection* connection = find_if(
      host, [&](const Connection& known) { return known.qp.opened_by_host && known.peer == to; });
  if (connection == nullptr) connection = open(host, to);
  if (connection == nullptr) return subnet_.lose(Loss::no_route);
  if (connection->state != State::requesting) {
    transmit(*connection, ip_packet);
  } else if (connection->held.size() < most_held_while_connecting) {
    connection->held.emplace_back(ip_packet.begin(), ip_packet.end());
  } else {
    subnet_.lose(Loss::no_connection);
  }
}

bool HostConnections::transmit(Connection& connection, Bytes ip_packet) {
  const IpoibHeader header{uint16_t(ether_type_of(destination_of(ip_packet).family())), 0};
  const std::array segments{segment_of(bytes_of(header)), segment_of(ip_packet)};
  const Message message{segments, uint32_t(sizeof header + ip_packet.size())};
  if (message.length > connection.peer_receive_size) {
    subnet_.lose(Loss::too_long);
    return true;
  }
  Envelope envelope = link_.from(connection.host);
  envelope.dlid = connection.qp.peer_lid;
  envelope.source = connection.qpn;
  envelope.destination = connection.qp.peer_qpn;
  envelope.psn = connection.send_psn;
  envelope.path_mtu = connection.qp.path_mtu;
  connection.last_sent = subnet_.now();

  const Verdict verdict = forward_reliable(subnet_, nullptr, envelope, message);
  if (verdict == Verdict::delivered) {
    connection.send_psn = envelope.psn_after(message.length);
    return true;
  }
  subnet_.lose(verdict == Verdict::no_buffer ? Loss::no_buffer : Loss::no_connection);
  // A real host would send this packet again. Here only the connection survives.
  if (verdict == Verdict::no_buffer && connection.retries_when_not_ready) return true;
  disconnect(connection);
  return false;
}

void HostConnections::receive(HostIndex host, const MadPacket& packet) {
  const auto message = decode_cm(packet.bytes);
  if (!message || !link_.is_up(host) || !packet.pkey.matches(subnet_.hosts[host].pkey)) return;
  const CmBody& body = message->body;
  if (std::holds_alternative<CmRequest>(body)) return on_request(host, packet.slid, *message);

  const auto found = connections_.find({host, message->receiver_id});
  Connection* connection = found == connections_.end() ? nullptr : &found->second;
  if (connection != nullptr && connection->state != State::requesting &&
      connection->peer_id != message->sender_id) {
    connection = nullptr;
  }
  if (std::holds_alternative<CmDisconnect>(body)) {
    return on_disconnect(host, packet.slid, connection, *message);
  }
  if (connection == nullptr) return;
  if (std::holds_alternative<CmReply>(body) && connection->qp.opened_by_host) {
    on_reply(*connection, *message);
  } else if (std::holds_alternative<CmReady>(body) && connection->state == State::replying) {
    connection->state = State::established;
  } else if (std::holds_alternative<CmReject>(body)) {
    remove(*connection);
  }
}

std::optional<RejectReason> HostConnections::objection(HostIndex host, const CmRequest& request) {
  const HostPort& own = subnet_.hosts[host];
  if (Connection* stale = find_if(host, [&](const Connection& known) {
        return known.peer_guid == request.ca_guid && known.qp.peer_qpn == request.qpn;
      })) {
    disconnect(*stale);
    return RejectReason::stale_connection;
  }
  const uint64_t service = linux_service_prefix | uint32_t(subnet_.station_at(own.lid).qpn);
  if (!specs_[host].connected_mode || request.service_id != service) {
    return RejectReason::invalid_service_id;
  }
  if (request.path.remote_gid != own.gid || !request.pkey.same_partition(own.pkey)) {
    return RejectReason::invalid_gid;
  }
  if (refusing_.contains(host)) return RejectReason::consumer;
  return std::nullopt;
}

void HostConnections::on_request(HostIndex host, Lid from, const CmMessage& message) {
  const auto& request = std::get<CmRequest>(message.body);
  if (const Connection* duplicate = find_if(host, [&](const Connection& known) {
        return known.peer_guid == request.ca_guid && known.peer_id == message.sender_id;
      })) {
    if (duplicate->state == State::replying) tell(host, from, duplicate->opening);
    return;
  }
  if (const auto reason = objection(host, request)) {
    return tell(host, from,
                {message.transaction, {}, message.sender_id, CmReject{.reason = *reason}});
  }
  const HostPort& own = subnet_.hosts[host];
  Connection& connection = create(host, {.host = host,
                                         .peer_lid = request.path.local_lid,
                                         .peer_qpn = request.qpn,
                                         .expected_psn = uint32_t(subnet_.dice.next() & psn_mask),
                                         .path_mtu = mtu_bytes(request.mtu_code),
                                         .receive_size = specs_[host].receive_size});
  connection.state = State::replying;
  connection.peer_id = message.sender_id;
  connection.peer_guid = request.ca_guid;
  connection.opening = {message.transaction,
                        connection.id,
                        message.sender_id,
                        CmReply{.qpn = connection.qpn,
                                .starting_psn = connection.qp.expected_psn,
                                .rnr_retry_count = request.rnr_retry_count,
                                .srq = true,
                                .ca_guid = own.gid.guid()},
                        {subnet_.station_at(own.lid).qpn, specs_[host].receive_size}};
  publish(connection);
  tell(host, from, connection.opening);
  schedule(connection, subnet_.now() + repeat_interval);
}

void HostConnections::on_reply(Connection& connection, const CmMessage& message) {
  const auto& reply = std::get<CmReply>(message.body);
  const auto answer = [&](const CmBody& body) {
    tell(connection.host, connection.qp.peer_lid,
         {message.transaction, connection.id, message.sender_id, body});
  };
  if (connection.state == State::established) answer(CmReady{});
  if (connection.state != State::requesting) return;
  if (message.private_data.receive_size <= sizeof(IpoibHeader)) {
    answer(CmReject{.subject = CmSubject::reply});
    return remove(connection);
  }
  connection.state = State::established;
  connection.peer_id = message.sender_id;
  connection.peer_guid = reply.ca_guid;
  connection.qp.peer_qpn = reply.qpn;
  connection.send_psn = reply.starting_psn;
  connection.peer_receive_size = message.private_data.receive_size;
  connection.retries_when_not_ready = reply.rnr_retry_count != 0;
  connection.last_sent = subnet_.now();
  publish(connection);
  answer(CmReady{});  // the data below overtakes it
  for (const auto& packet : std::exchange(connection.held, {})) {
    if (!transmit(connection, packet)) return;
  }
}

void HostConnections::on_disconnect(HostIndex host, Lid from, Connection* connection,
                                    const CmMessage& message) {
  const Qpn named = std::get<CmDisconnect>(message.body).receiver_qpn;
  if (connection != nullptr && connection->qpn != named) return;
  tell(host, from, {message.transaction, message.receiver_id, message.sender_id, CmDisconnected{}});
  if (connection == nullptr || connection->state == State::closing) return;
  if (!connection->qp.opened_by_host) return remove(*connection);
  if (connection->state != State::established) return;
  connection->state = State::closing;
  schedule(*connection, subnet_.now() + timewait);
}

void HostConnections::expire(Connection& connection) {
  if (connection.state == State::closing) return remove(connection);
  if (connection.state != State::established) {
    // Hosts know LIDs without asking, so they do not go on calling one that has been given up.
    const Port* port =
        connection.qp.opened_by_host ? subnet_.port_with(connection.peer.gid) : nullptr;
    const bool has_moved = port != nullptr && port->lid != connection.qp.peer_lid;
    if (has_moved || connection.repeats++ == most_repeats) return remove(connection);
    tell(connection.host, connection.qp.peer_lid, connection.opening);
    return schedule(connection, subnet_.now() + repeat_interval);
  }
  if (!connection.qp.opened_by_host) return;
  if (subnet_.now() >= connection.last_sent + idle_limit) return disconnect(connection);
  schedule(connection, connection.last_sent + idle_limit);
}

void HostConnections::advance() {
  while (!timers_.empty() && timers_.begin()->first <= subnet_.now()) {
    expire(connections_.at(timers_.extract(timers_.begin()).value().second));
  }
}

}  // namespace ipoib::hca::soft
