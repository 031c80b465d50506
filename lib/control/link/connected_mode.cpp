#include "control/link/connected_mode.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "device/infiniband/qp_states.hpp"

namespace ipoib {
namespace {

constexpr Duration check_interval = 50ms;

// A hop with an MTU of 1, so that the first packet is punted and starts a connection.
NextHop dormant(NextHop datagram) {
  return NextHop::datagram(datagram.slot(), datagram.qpn(), 1).awaiting_connection();
}

}  // namespace

ConnectedMode::ConnectedMode(const LinkContext& context, Peers& peers)
    : context_(context), peers_(peers), cm_(context.port.connections()) {
  register_interface();
  peers_.set_transport(this);
}

ConnectedMode::~ConnectedMode() {
  peers_.set_transport(nullptr);
  rc_peers_.clear();
  unregister_interface();
}

uint16_t ConnectedMode::largest_mtu(const hca::Limits& limits) {
  // A packet to send may start part way into its first buffer.
  const size_t buffers = std::min(limits.srq_segments, std::max(limits.send_segments, 2U) - 1);
  return std::min<size_t>(connected_mtu, buffers * largest_link_mtu - sizeof(IpoibHeader));
}

void ConnectedMode::register_interface() {
  handle_ = cm_.add_interface(*this, context_.pkey, datagram_qpns_,
                              largest_mtu(context_.port.hca().limits()) + sizeof(IpoibHeader));
}

// Our interface ID or P_Key index may be about to stand for another partition.
void ConnectedMode::unregister_interface() {
  cm_.remove_interface(handle_);
  context_.port.queues().remove_closed();
}

void ConnectedMode::set_datagram_qpns(const std::vector<Qpn>& qpns) {
  datagram_qpns_ = qpns;
  cm_.set_ud_qpns(handle_, qpns);
}

void ConnectedMode::close_all() {
  const std::map<fabric::Peer, RcPeer> closed = std::exchange(rc_peers_, {});
  unregister_interface();
  register_interface();
  for (const auto& [peer, rc_peer] : closed) peers_.publish(peer.gid);
}

NextHop ConnectedMode::hop_for(const IpAddress& address, const IpoibAddress& link,
                               NextHop datagram) {
  if ((link.flags & IpoibAddress::accepts_connections) == 0) return datagram;
  const fabric::Peer peer{link.gid, link.qpn};
  auto rc_peer = rc_peers_.find(peer);
  if (rc_peer == rc_peers_.end()) {
    if (!context_.interface.next_hops().is_awaited(address)) return dormant(datagram);
    const bool may_connect =
        cm_.connect(handle_, peer, context_.now) != fabric::Reachability::datagram_only;
    rc_peer = rc_peers_.emplace(peer, RcPeer{may_connect}).first;
  }
  const NextHop connection = rc_peer->second.connection;
  if (connection.is_resolved()) {
    return NextHop::connection(connection.worker(), connection.qpn(),
                               std::min(connection.mtu(), context_.interface.mtu()));
  }
  return rc_peer->second.holds_large_packets ? datagram.awaiting_connection() : datagram;
}

void ConnectedMode::release(const IpoibAddress& link) {
  const fabric::Peer peer{link.gid, link.qpn};
  if (rc_peers_.erase(peer) != 0) cm_.disconnect(handle_, peer, context_.now);
}

void ConnectedMode::on_path_changed(const Gid& gid) { cm_.reset_peer(handle_, gid, context_.now); }

bool ConnectedMode::attempt(const std::function<void()>& verbs) {
  try {
    verbs();
    return true;
  } catch (const Error& error) {
    log_.warn(context_.now, "{}: cannot set up a connection: {}", context_.interface.name(),
              error.what());
    return false;
  }
}

std::optional<Qpn> ConnectedMode::create_qp(CommId id, fabric::Direction direction,
                                            const fabric::Peer& peer, Qpn /*local_ud_qpn*/) {
  // Peers that connect are all told the first QPN, so the one that they ask for names no worker.
  const bool is_incoming = direction == fabric::Direction::incoming;
  const size_t worker = context_.port.queues().stand_in_for(
      context_.interface.resolver().worker_of(IpoibAddress{0, peer.qpn, peer.gid}));
  std::unique_ptr<HcaQueues::Pair> pair;
  if (!attempt([&] {
        pair = std::make_unique<HcaQueues::Pair>(context_.port.queues(), worker,
                                                 context_.interface.id(), IBV_QPT_RC);
      })) {
    return std::nullopt;
  }
  const Qpn qpn = (*pair)->qpn();
  connections_.emplace(
      id, Connection{std::move(pair), is_incoming ? std::optional(peer.gid) : std::nullopt});
  by_qpn_.emplace(qpn, id);
  return qpn;
}

bool ConnectedMode::make_ready_to_receive(CommId id, const fabric::QpParameters& parameters) {
  const std::optional<uint16_t> pkey_index = context_.port.pkey_index(context_.pkey);
  const PathRecord path{.dgid = parameters.remote_gid,
                        .dlid = parameters.remote_lid,
                        .slid = parameters.local_lid,
                        .flow_label = parameters.flow_label,
                        .hop_limit = parameters.hop_limit,
                        .traffic_class = parameters.traffic_class,
                        .sl = parameters.sl,
                        .rate = {parameters.rate}};
  return pkey_index && attempt([&] {
           start_receiving(context_.port.hca(), (*connections_.at(id).pair)->verbs(),
                           {context_.port.address_for(path), parameters.remote_qpn, *pkey_index,
                            mtu_bytes(parameters.mtu_code), parameters.receive_psn});
         });
}

bool ConnectedMode::make_ready_to_send(CommId id, const fabric::QpParameters& parameters) {
  return attempt([&] {
    start_sending(context_.port.hca(), (*connections_.at(id).pair)->verbs(),
                  {parameters.send_psn, parameters.ack_timeout, parameters.retry_count,
                   parameters.rnr_retry_count});
  });
}

void ConnectedMode::connection_established(CommId id, const fabric::Peer& peer,
                                           uint32_t largest_message, Instant /*now*/) {
  HcaQueues::Pair& pair = *connections_.at(id).pair;
  pair.allow_sending({.max_message = largest_message});
  const auto mtu =
      uint16_t(std::min<uint32_t>(largest_message - sizeof(IpoibHeader), connected_mtu));
  rc_peers_[peer] = {.connection = NextHop::connection(pair.worker(), pair->qpn(), mtu)};
  peers_.publish(peer.gid);
}

// The few packets that already have the old hop may still leave by the QP.
void ConnectedMode::stop_sending(CommId /*id*/, const fabric::Peer& peer) {
  if (const auto rc_peer = rc_peers_.find(peer); rc_peer != rc_peers_.end()) {
    rc_peer->second.connection = {};
    peers_.publish(peer.gid);
  }
}

void ConnectedMode::destroy_qp(CommId id) {
  by_qpn_.erase((*connections_.at(id).pair)->qpn());
  connections_.erase(id);
}

void ConnectedMode::connection_failed(const fabric::Peer& peer, std::string_view cause,
                                      Instant now) {
  log_.warn(now, "{}: no connection to {}, so its traffic goes as datagrams: {}",
            context_.interface.name(), peer.gid, cause);
  rc_peers_[peer] = {.holds_large_packets = false};
  peers_.publish(peer.gid);
}

void ConnectedMode::connection_closed(const fabric::Peer& peer, std::string_view /*cause*/,
                                      Instant /*now*/) {
  rc_peers_.erase(peer);
  peers_.publish(peer.gid);
}

void ConnectedMode::on_qp_failure(Qpn qpn) {
  const auto found = by_qpn_.find(qpn);
  if (found != by_qpn_.end()) cm_.on_qp_error(found->second, context_.now);
}

void ConnectedMode::advance() {
  if (context_.now < next_check_) return;
  next_check_ = context_.now + check_interval;
  std::vector<CommId> failed;
  for (auto& [id, connection] : connections_) {
    const HcaQueues::Pair& pair = *connection.pair;
    // Closed like a failed one, so that the peer connects again, to a worker that runs.
    const bool is_unserved = context_.port.queues().stand_in_for(pair.worker()) != pair.worker();
    const bool has_failed = is_unserved || pair->has_failed() ||
                            connection.stall.is_stuck(*pair, pair.worker_turns(), context_.now);
    if (has_failed && !std::exchange(connection.reported_failed, true)) failed.push_back(id);
  }
  for (const CommId id : failed) cm_.on_qp_error(id, context_.now);
  if (context_.now < next_second_) return;
  next_second_ = context_.now + 1s;
  renew_mute_connections();
}

bool ConnectedMode::connection_was_used(CommId id) {
  Connection& connection = connections_.at(id);
  return std::exchange(connection.has_received, false) || (*connection.pair)->take_used();
}

// When its QP fails, Linux goes on posting to it for ever, and only our DREQ makes it reconnect.
// So we close an incoming connection that receives nothing while we keep sending to its peer.
// One-way traffic looks the same, so each time we wait twice as long.
void ConnectedMode::renew_mute_connections() {
  constexpr unsigned longest_limit = 300;
  for (auto& [peer, rc_peer] : rc_peers_) {
    const auto id = by_qpn_.find(rc_peer.connection.qpn());
    const uint64_t sends = id != by_qpn_.end() ? (*connections_.at(id->second).pair)->posted() : 0;
    rc_peer.is_busy = sends > std::exchange(rc_peer.sends, sends);
  }
  for (auto& [id, connection] : connections_) {
    if (!connection.opened_by) continue;
    if ((*connection.pair)->take_used()) {
      connection.has_received = true;
      connection.unanswered_seconds = 0;
      continue;
    }
    const auto rc_peer = rc_peers_.lower_bound({*connection.opened_by});
    if (rc_peer == rc_peers_.end() || rc_peer->first.gid != connection.opened_by ||
        !rc_peer->second.is_busy) {
      continue;
    }
    unsigned& limit = rc_peer->second.unanswered_limit;
    if (++connection.unanswered_seconds < limit) continue;
    limit = std::min(2 * limit, longest_limit);
    connection.opened_by.reset();
    cm_.renew(id, context_.now);
  }
}

std::vector<ConnectedMode::Row> ConnectedMode::list(const Gid& from, size_t most) const {
  std::vector<Row> rows;
  for (fabric::ConnectionInfo& info : cm_.list(handle_, from, most)) {
    const auto id = by_qpn_.find(info.local_qpn);
    Row& row = rows.emplace_back(Row{std::move(info)});
    if (id != by_qpn_.end()) row.worker = connections_.at(id->second).pair->worker();
  }
  return rows;
}

}  // namespace ipoib
