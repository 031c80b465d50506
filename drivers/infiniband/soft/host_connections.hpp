#pragma once

#include <map>
#include <set>
#include <utility>
#include <vector>

#include "infiniband/soft/host_link.hpp"
#include "infiniband/soft/mad_network.hpp"
#include "protocol/wire/cm.hpp"

namespace ipoib::hca::soft {

// Connected mode for all the hosts, as Linux does it: each connection carries packets one way, from
// the end that opened it, and there is no falling back to datagrams.
class HostConnections : Pinned {
 public:
  HostConnections(Subnet& subnet, MadNetwork& network, HostLink& link,
                  const std::vector<HostSpec>& specs)
      : subnet_(subnet), network_(network), link_(link), specs_(specs) {}

  void send(HostIndex host, const IpoibAddress& to, Bytes ip_packet);
  void receive(HostIndex host, const MadPacket& packet);
  void advance();

  void set_refuses(HostIndex host, bool refuses);
  void disconnect_all(HostIndex host);
  void forget_all(HostIndex host);
  void add_counts(HostIndex host, HostStatus& status) const;

 private:
  enum class State : uint8_t { requesting, replying, established, closing };
  using Key = std::pair<HostIndex, CommId>;

  struct Connection {
    HostIndex host = 0;
    CommId id{};
    State state = State::requesting;
    Qpn qpn{};
    HostQp qp;
    CommId peer_id{};
    Guid peer_guid{};
    IpoibAddress peer;  // if the host opened it
    uint32_t send_psn = 0;
    uint32_t peer_receive_size = 0;
    bool retries_when_not_ready = false;
    CmMessage opening;  // its REQ or REP, to repeat
    uint8_t repeats = 0;
    Instant due;
    Instant last_sent;
    std::vector<std::vector<uint8_t>> held;
  };

  Connection& create(HostIndex host, const HostQp& qp);
  Connection* find_if(HostIndex host, const std::function<bool(const Connection&)>& wanted);
  void publish(const Connection& connection);
  void schedule(Connection& connection, Instant due);
  void expire(Connection& connection);
  void remove(Connection& connection);
  void disconnect(Connection& connection);
  void tell(HostIndex host, Lid to, const CmMessage& message);

  Connection* open(HostIndex host, const IpoibAddress& to);
  // False if the connection has failed, and is gone.
  bool transmit(Connection& connection, Bytes ip_packet);
  std::optional<RejectReason> objection(HostIndex host, const CmRequest& request);
  void on_request(HostIndex host, Lid from, const CmMessage& message);
  void on_reply(Connection& connection, const CmMessage& message);
  void on_disconnect(HostIndex host, Lid from, Connection* connection, const CmMessage& message);

  Subnet& subnet_;
  MadNetwork& network_;
  HostLink& link_;
  const std::vector<HostSpec>& specs_;
  std::map<Key, Connection> connections_;
  std::set<std::pair<Instant, Key>> timers_;
  std::set<HostIndex> refusing_;
  uint32_t last_id_ = 0;
};

}  // namespace ipoib::hca::soft
