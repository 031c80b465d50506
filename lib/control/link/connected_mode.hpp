#pragma once

#include <map>
#include <memory>
#include <vector>

#include "control/link/peers.hpp"
#include "control/link/stall_watch.hpp"
#include "protocol/fabric/connections.hpp"

namespace ipoib {

// Connected mode (RFC 4755): an interface's RC QPs, and the choice of RC or UD for each peer. The
// port must have claimed the CM's MADs.
class ConnectedMode final : Pinned, private fabric::ConnectionOwner, private Peers::Transport {
 public:
  ConnectedMode(const LinkContext& context, Peers& peers);
  ~ConnectedMode();

  // The largest packet that the port's HCA can both gather and scatter.
  static uint16_t largest_mtu(const hca::Limits& limits);

  // Peers may ask for a connection to any of them. There is one for each worker.
  void set_datagram_qpns(const std::vector<Qpn>& qpns);
  void on_qp_failure(Qpn qpn);
  // Closes every connection at once, and tells the peers.
  void close_all();
  void advance();

  struct Row {
    fabric::ConnectionInfo info;
    std::optional<size_t> worker;
  };
  std::vector<Row> list(const Gid& from, size_t most) const;

 private:
  struct Connection {
    std::unique_ptr<HcaQueues::Pair> pair;
    std::optional<Gid> opened_by;  // if it is incoming
    StallWatch stall{StallWatch::connected_patience};
    bool reported_failed = false;
    bool has_received = false;  // since the CM last asked
    unsigned unanswered_seconds = 0;
  };
  // A peer that there is traffic for.
  struct RcPeer {
    bool holds_large_packets = true;
    NextHop connection;  // unresolved until it is established
    uint64_t sends = 0;  // posted on that connection, as of a second ago
    bool is_busy = false;
    unsigned unanswered_limit = 3;
  };

  NextHop hop_for(const IpAddress& address, const IpoibAddress& link, NextHop datagram) override;
  void release(const IpoibAddress& link) override;
  void on_path_changed(const Gid& gid) override;

  std::optional<Qpn> create_qp(CommId id, fabric::Direction direction, const fabric::Peer& peer,
                               Qpn local_ud_qpn) override;
  bool make_ready_to_receive(CommId id, const fabric::QpParameters& parameters) override;
  bool make_ready_to_send(CommId id, const fabric::QpParameters& parameters) override;
  void stop_sending(CommId id, const fabric::Peer& peer) override;
  void destroy_qp(CommId id) override;
  const PathRecord* path_to(const Gid& gid) override { return peers_.paths().find(gid); }
  bool peer_was_used(const fabric::Peer& peer) override {
    return peers_.take_used(peer.gid, peer.qpn);
  }
  bool connection_was_used(CommId id) override;
  void connection_established(CommId id, const fabric::Peer& peer, uint32_t largest_message,
                              Instant now) override;
  void connection_failed(const fabric::Peer& peer, std::string_view cause, Instant now) override;
  void connection_closed(const fabric::Peer& peer, std::string_view cause, Instant now) override;

  void register_interface();
  void unregister_interface();
  void renew_mute_connections();
  bool attempt(const std::function<void()>& verbs);

  LinkContext context_;
  Peers& peers_;
  fabric::Connections& cm_;
  fabric::CmInterface handle_{};
  std::vector<Qpn> datagram_qpns_;
  std::map<CommId, Connection> connections_;
  std::map<Qpn, CommId> by_qpn_;
  std::map<fabric::Peer, RcPeer> rc_peers_;
  Instant next_check_{};
  Instant next_second_{};
  RareLog log_;
};

}  // namespace ipoib
