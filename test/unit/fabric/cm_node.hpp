#pragma once

#include <gtest/gtest.h>

#include "protocol/fabric/connections.hpp"

namespace ipoib::fabric::test {

class CmNode;

// Carries CM messages between nodes, on a virtual clock.
struct CmWire {
  struct Packet {
    Lid from, to;
    CmMessage message;
  };

  void send(Lid from, Lid to, const Mad& mad);
  void run(Duration span);
  template <typename Body>
  std::vector<Packet> all() const {
    std::vector<Packet> found;
    for (const Packet& packet : log) {
      if (std::holds_alternative<Body>(packet.message.body)) found.push_back(packet);
    }
    return found;
  }

  Instant now = Instant{} + 1h;
  Random random{1};
  uint32_t loss_percent = 0;
  uint32_t duplicate_percent = 0;
  Duration longest_delay{};
  std::function<bool(const CmMessage&)> drop;
  std::map<Lid, CmNode*> nodes;
  std::multimap<Instant, Packet> in_flight;
  std::vector<Packet> log;
};

// A port with one interface, whose owner fails the test if its QPs are misused.
class CmNode final : public ConnectionOwner {
 public:
  static constexpr Qpn ud_qpn{0x48};
  static constexpr Qpn second_ud_qpn{0x49};

  struct Qp {
    Qpn qpn;
    Direction direction;
    Qpn local_ud_qpn;
    std::optional<QpParameters> parameters;
    bool sending = false;
  };

  CmNode(CmWire& wire, uint16_t number, uint64_t seed = 1, ConnectionLimits limits = {});
  ~CmNode() { nic_.nodes.erase(lid); }

  Peer address() const { return {Gid::of(Guid(lid)), ud_qpn}; }
  Reachability connect(const Peer& peer) { return cm.connect(interface, peer, nic_.now); }
  // Whether what we send to `other` would reach a QP that expects it.
  bool reaches(const CmNode& other) const;

  const Lid lid;
  Connections cm;
  CmInterface interface;
  std::map<CommId, Qp> qps;
  std::map<Peer, CommId> sending;
  std::vector<std::string> failures, closures;
  uint32_t largest_message = 0;
  uint8_t path_mtu_code = 5;
  bool busy = true;
  bool receives_data = false;
  bool can_create = true;
  bool can_modify = true;
  std::function<void(const Peer&)> on_closed;

 private:
  std::optional<Qpn> create_qp(CommId id, Direction direction, const Peer& peer,
                               Qpn local_ud_qpn) override;
  bool make_ready_to_receive(CommId id, const QpParameters& parameters) override;
  bool make_ready_to_send(CommId id, const QpParameters& parameters) override;
  void stop_sending(CommId id, const Peer& peer) override;
  void destroy_qp(CommId id) override;
  const PathRecord* path_to(const Gid& gid) override;
  bool peer_was_used(const Peer& /*peer*/) override { return busy; }
  bool connection_was_used(CommId /*id*/) override { return receives_data; }
  void connection_established(CommId id, const Peer& peer, uint32_t largest, Instant now) override;
  void connection_failed(const Peer& peer, std::string_view cause, Instant now) override;
  void connection_closed(const Peer& peer, std::string_view cause, Instant now) override;

  CmWire& nic_;
  PathRecord path_;
  uint32_t next_qpn_ = 0x100;
};

}  // namespace ipoib::fabric::test
