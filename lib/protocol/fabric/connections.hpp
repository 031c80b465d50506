#pragma once

#include <deque>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/handle.hpp"
#include "base/token_bucket.hpp"
#include "protocol/fabric/connection_owner.hpp"
#include "protocol/fabric/timing.hpp"

namespace ipoib::fabric {

// The QP1 at the far end of a CM message. Of `pkey`, only the partition counts.
struct CmAddress {
  Lid lid{};
  uint8_t sl = 0;
  Pkey pkey;
  std::optional<Gid> gid;  // where the packet has, or needs, a GRH
};

struct CmPort {
  Guid ca_guid{};
  Gid gid;
  Lid lid{};
  uint16_t mtu = largest_link_mtu;
  bool requires_grh = false;

  bool operator==(const CmPort&) const = default;
};

// For one port. Connections that are closing count until their timewait is over.
struct ConnectionLimits {
  size_t outgoing = 4096;
  size_t incoming = 4096;
  size_t peers = 1 << 17;  // connected or not
};

enum class Reachability : uint8_t {
  connected,
  connecting,     // use UD, and hold what is too large for it
  datagram_only,  // use UD, with its MTU
};

enum class ConnectionState : uint8_t {
  backing_off,  // only in listings: a peer between attempts
  request_sent,
  reply_sent,
  established,
  disconnecting,
  timewait,
};
std::string_view to_string(ConnectionState state);
std::string_view to_string(Direction direction);

enum class CmInterface : uint32_t {};

struct ConnectionInfo {
  Peer peer;
  Direction direction{};
  ConnectionState state{};
  Qpn local_qpn{};
  Qpn remote_qpn{};
  uint32_t largest_message = 0;  // that the peer takes
  Instant since;
  std::string last_failure;
};

struct CmCounters {
  uint64_t opened = 0;
  uint64_t accepted = 0;
  uint64_t refused = 0;  // by us
  uint64_t failed_attempts = 0;
  uint64_t repeats = 0;
  uint64_t stale = 0;
  uint64_t qp_errors = 0;
  uint64_t malformed = 0;
  uint64_t unmatched = 0;
};

// The RFC 4755 connections of one port.
//
// As in Linux, each connection carries packets one way, so crossing requests both succeed. A peer
// that keeps only one of the two, as RFC 4755 section 3.3 has it, may reject ours. We then send by
// UD and try again later.
class Connections : Pinned {
 public:
  static constexpr uint32_t largest_message = 65524;
  static constexpr Duration patience = 3s;
  // A connection closes after one to two of these without traffic. The sender normally goes first.
  static constexpr Duration outgoing_idle_interval = 60s;
  static constexpr Duration incoming_idle_interval = 5min;

  // It must not call back.
  using Send = std::function<void(const CmAddress&, const Mad&)>;

  // Give each run its own seed: peers remember the IDs of an earlier process.
  Connections(Send send, uint64_t seed, ConnectionLimits limits = {});

  // Nothing while the port is not active. Any change closes every connection.
  void set_port(const std::optional<CmPort>& port, Instant now);

  // It listens on each UD QPN. `receive_size` includes the IPoIB header.
  CmInterface add_interface(ConnectionOwner& owner, Pkey pkey, std::vector<Qpn> ud_qpns,
                            uint32_t receive_size = largest_message);
  void set_ud_qpns(CmInterface interface, std::vector<Qpn> ud_qpns);
  // Tells each peer once, and calls destroy_qp() before it returns. Call it before the owner goes.
  void remove_interface(CmInterface interface);

  // Repeating it is free. It never notifies the owner, but may ask it for a path and a QP.
  Reachability connect(CmInterface interface, const Peer& peer, Instant now);
  // The address is no longer a neighbour's. Incoming connections stay.
  void disconnect(CmInterface interface, const Peer& peer, Instant now);
  // The path to this GID has changed or gone: closes its connections in both directions.
  void reset_peer(CmInterface interface, const Gid& gid, Instant now);
  // Asks the peer to open an incoming connection anew. It keeps receiving meanwhile.
  void renew(CommId id, Instant now) { close(connections_.at(id), {}, now); }
  // An error completion or event. An ID that is no longer known is ignored.
  void on_qp_error(CommId id, Instant now);

  void on_mad(const CmAddress& from, const Mad& mad, Instant now);
  void advance(Instant now);

  size_t count(Direction direction) const { return counts_[size_t(direction)]; }
  const CmCounters& counters() const { return counters_; }
  // In order of GID.
  std::vector<ConnectionInfo> list(CmInterface interface, const Gid& from = {},
                                   size_t most = SIZE_MAX) const;

 private:
  struct Interface {
    ConnectionOwner* owner;
    Pkey pkey;
    std::vector<Qpn> ud_qpns;
    uint32_t receive_size;
  };

  using RcPeerKey = std::pair<CmInterface, Peer>;

  // A peer that we send to. It outlives its connections, to remember their failures.
  struct RcPeer {
    std::optional<CommId> connection;
    bool wanted = false;
    bool overdue = false;
    bool use_rfc_service = false;
    uint32_t failures = 0;
    Instant since;
    Instant not_before = Instant::min();
    std::string last_failure;
  };

  struct Connection {
    CommId id{};
    CmInterface interface{};
    Direction direction{};
    Peer peer;
    Qpn local_ud_qpn{};
    CmAddress address;
    ConnectionState state{};
    Instant since;
    Instant last_used;

    Qpn qpn{};
    bool has_qp = true;
    QpParameters parameters;
    CommId remote_id{};
    Guid remote_ca{};
    uint32_t largest_message = 0;

    CmMessage unanswered;  // the REQ, REP or DREQ to repeat
    uint32_t sends = 0;
  };

  struct Notification {
    enum Kind : uint8_t { established, failed, closed } kind;
    RcPeerKey rc_peer;
    std::string cause;
  };

  // connections.cpp: common to both directions.
  ConnectionOwner& owner_of(const Connection& connection);
  Connection* create(CmInterface interface, Direction direction, const Peer& peer, Qpn local_ud_qpn,
                     const CmAddress& address, Instant now);
  Connection* match(const CmAddress& from, const CmMessage& message);
  std::vector<CommId> connections_with(const Gid& gid) const;
  bool claim_remote_qp(Guid ca, Qpn qpn, Instant now);
  void identify_remote(Connection& connection, CommId remote_id, Guid ca);
  CmMessage message_for(const Connection& connection, const CmBody& body);
  void send_until_answered(Connection& connection, const CmMessage& message, Instant now);
  void send_again(Connection& connection, Instant now);
  void answer(const CmAddress& to, const CmMessage& question, const CmBody& body);
  void dispatch(const CmAddress& from, const CmMessage& message, Instant now);
  void on_receipt(Connection& connection, const CmReceipt& receipt, Instant now);
  void on_reject(Connection& connection, const CmReject& reject, Instant now);
  void on_disconnect(const CmAddress& from, const CmMessage& message, Instant now);
  void on_timer(Connection& connection, Instant now);

  // connections_closing.cpp
  void say_farewell(const Connection& connection);
  void close(Connection& connection, std::string_view cause, Instant now);
  void closed_by_peer(Connection& connection, std::string_view cause, Instant now);
  void retire(Connection& connection);
  void enter_timewait(Connection& connection, Instant now);
  void release_qp(Connection& connection);
  void erase(Connection& connection);

  // connections_outgoing.cpp
  void attempt(const RcPeerKey& key, RcPeer& rc_peer, Instant now);
  CmRequest request_for(const Connection& connection, const RcPeer& rc_peer,
                        const PathRecord& path);
  void attempt_failed(const RcPeerKey& key, RcPeer& rc_peer, std::string_view cause, Instant now);
  void on_reply(const CmAddress& from, const CmMessage& message, Instant now);
  void take_reply(Connection& connection, const CmMessage& message, Instant now);
  void tell_target(const Connection& connection, std::string_view cause, Instant now);
  void forget(const RcPeerKey& key, Instant now);
  void advance_targets(Instant now);
  void notify(Instant now);

  // connections_incoming.cpp
  void on_request(const CmAddress& from, const CmMessage& message, Instant now);
  std::optional<RejectReason> accept(const CmAddress& from, const CmMessage& message, Instant now);
  std::optional<RejectReason> find_fault(const CmAddress& from, const CmRequest& request) const;
  void establish_incoming(Connection& connection, Instant now);
  void check_incoming(Connection& connection, Instant now);
  void make_room(Instant now);

  Send send_;
  Random random_;
  ConnectionLimits limits_;
  CmCounters counters_;
  std::optional<CmPort> port_;

  std::map<CmInterface, Interface> interfaces_;
  std::map<Qpn, CmInterface> listeners_;
  uint32_t next_interface_ = 0;

  std::map<CommId, Connection> connections_;
  std::set<std::pair<Gid, CommId>> by_gid_;
  std::map<std::pair<Guid, CommId>, CommId> by_remote_id_;  // until timewait ends
  std::map<std::pair<Guid, Qpn>, CommId> by_remote_qp_;     // until closing starts
  std::array<size_t, 2> counts_{};
  Agenda<CommId> timers_;
  uint32_t next_id_;
  uint32_t next_transaction_;
  CommId last_eviction_candidate_{};
  TokenBucket evictions_{10, 10};

  std::map<RcPeerKey, RcPeer> rc_peers_;
  Agenda<RcPeerKey> attempts_;
  Agenda<RcPeerKey> patience_ends_;
  Agenda<RcPeerKey> idle_checks_;
  std::deque<Notification> notifications_;
  bool notifying_ = false;
};

}  // namespace ipoib::fabric
