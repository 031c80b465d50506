#include <list>

#include "cm_node.hpp"

namespace ipoib::fabric::test {
namespace {

template <typename Body>
bool is(const CmMessage& message) {
  return std::holds_alternative<Body>(message.body);
}

class ConnectionsTest : public testing::Test {
 protected:
  void establish() {
    a->connect(b->address());
    wire.run(10ms);
    ASSERT_TRUE(a->reaches(*b));
  }
  // A REQ from a to b that b has not seen.
  CmMessage intercept_request() {
    wire.loss_percent = 100;
    a->connect(b->address());
    return wire.log.back().message;
  }
  void deliver(CmNode& to, const CmMessage& message, Lid from, Pkey pkey = default_pkey) const {
    to.cm.on_mad({.lid = from, .pkey = pkey}, encode(message), wire.now);
  }
  RejectReason last_rejection() const {
    return std::get<CmReject>(wire.log.back().message.body).reason;
  }
  static ConnectionState state(const CmNode& node) {
    return node.cm.list(node.interface).at(0).state;
  }

  CmWire wire;
  std::optional<CmNode> a{std::in_place, wire, 1};
  std::optional<CmNode> b{std::in_place, wire, 2};
};

TEST_F(ConnectionsTest, ConnectsInThreeMessages) {
  EXPECT_EQ(a->connect(b->address()), Reachability::connecting);
  establish();
  EXPECT_EQ(a->connect(b->address()), Reachability::connected);
  EXPECT_EQ(a->largest_message, 65524);
  EXPECT_EQ(state(*b), ConnectionState::established);
  EXPECT_TRUE(b->sending.empty());
  ASSERT_EQ(wire.log.size(), 3);
  EXPECT_EQ(std::get<CmRequest>(wire.log[0].message.body).service_id, 0x1000000000000048);
  EXPECT_NE(wire.log[2].message.transaction, wire.log[0].message.transaction);
}

TEST_F(ConnectionsTest, BothEndsUse4096OnAnOmniPathPath) {
  a->path_mtu_code = 7;
  establish();
  EXPECT_EQ(a->qps.begin()->second.parameters.value().mtu_code, 5);
  EXPECT_EQ(b->qps.begin()->second.parameters.value().mtu_code, 5);
}

TEST_F(ConnectionsTest, CrossingRequestsBothSucceed) {
  b->connect(a->address());
  establish();
  EXPECT_TRUE(b->reaches(*a));
  EXPECT_EQ(a->qps.size(), 2);
}

TEST_F(ConnectionsTest, ListensOnEveryQpnUnderBothServiceIds) {
  CmMessage message = intercept_request();
  std::get<CmRequest>(message.body).service_id = 0x0100000000000049;
  deliver(*b, message, a->lid);
  EXPECT_TRUE(is<CmReply>(wire.log.back().message));
  EXPECT_EQ(b->qps.begin()->second.local_ud_qpn, CmNode::second_ud_qpn);
}

TEST_F(ConnectionsTest, RejectsBadRequestsAndKeepsNothing) {
  const CmMessage good = intercept_request();
  const auto refusal = [&](const std::function<void(CmRequest&)>& spoil) {
    CmMessage message = good;
    spoil(std::get<CmRequest>(message.body));
    deliver(*b, message, a->lid);
    return last_rejection();
  };
  using enum RejectReason;
  EXPECT_EQ(refusal([](CmRequest& request) { request.service_id += 5; }), invalid_service_id);
  EXPECT_EQ(refusal([](CmRequest& request) { request.pkey = {0x8001}; }), invalid_gid);
  EXPECT_EQ(refusal([](CmRequest& request) { request.path.remote_gid = {}; }), invalid_gid);
  EXPECT_EQ(refusal([](CmRequest& request) { request.transport = 1; }), invalid_transport);
  EXPECT_EQ(refusal([](CmRequest& request) { request.mtu_code = 9; }), invalid_mtu);
  EXPECT_EQ(refusal([](CmRequest& request) { request.mtu_code = 6; }), invalid_mtu);
  EXPECT_EQ(refusal([](CmRequest& request) { request.path.local_lid = {}; }), invalid_lid);
  deliver(*b, good, a->lid, Pkey{0x8001});
  EXPECT_EQ(last_rejection(), invalid_gid);
  b->can_modify = false;
  EXPECT_EQ(refusal([](CmRequest&) {}), no_resources);
  b->can_create = false;
  EXPECT_EQ(refusal([](CmRequest&) {}), no_qp);
  EXPECT_TRUE(b->qps.empty());
}

TEST_F(ConnectionsTest, RejectsAReplyWithNoRoom) {
  const CmMessage request = intercept_request();
  deliver(*a, {1, CommId{5}, request.sender_id, CmReply{}, {.receive_size = 4}}, b->lid);
  EXPECT_EQ(last_rejection(), RejectReason::consumer);
  EXPECT_TRUE(a->qps.empty());
}

TEST_F(ConnectionsTest, SurvivesTheLossOfEachMessage) {
  std::set<size_t> seen;
  wire.drop = [&](const CmMessage& message) { return seen.insert(message.body.index()).second; };
  a->connect(b->address());
  wire.run(2s);
  EXPECT_TRUE(a->reaches(*b));
  EXPECT_EQ(state(*b), ConnectionState::established);
  EXPECT_EQ(b->qps.size(), 1);
  a->cm.disconnect(a->interface, b->address(), wire.now);
  wire.run(5s);
  EXPECT_EQ(seen.size(), 5);
  EXPECT_TRUE(a->qps.empty() && b->qps.empty());
}

TEST_F(ConnectionsTest, DataStandsInForTheRtu) {
  wire.drop = is<CmReady>;
  b->receives_data = true;
  establish();
  wire.run(30s);
  EXPECT_EQ(state(*b), ConnectionState::established);
}

TEST_F(ConnectionsTest, AReceiptPutsOffRepeats) {
  const CmMessage request = intercept_request();
  deliver(*a, {1, CommId{5}, request.sender_id, CmReceipt{.service_timeout = 20}}, b->lid);
  wire.run(4s);
  EXPECT_EQ(wire.log.size(), 1);
  wire.run(1s);
  EXPECT_EQ(wire.log.size(), 2);
}

TEST_F(ConnectionsTest, FallsBackAfterThreeSecondsAndKeepsTrying) {
  b->can_create = false;
  a->connect(b->address());
  wire.run(2990ms);
  EXPECT_TRUE(a->failures.empty());
  wire.run(5min);
  EXPECT_EQ(a->failures, std::vector<std::string>{"the peer refused: no QP available (reason 1)"});
  EXPECT_EQ(a->connect(b->address()), Reachability::datagram_only);
  EXPECT_EQ(state(*a), ConnectionState::backing_off);
  EXPECT_LT(wire.all<CmRequest>().size(), 25);
  b->can_create = true;
  wire.run(31s);
  EXPECT_TRUE(a->reaches(*b));
}

TEST_F(ConnectionsTest, TriesTheRfcServiceIdAfterTheOtherIsUnknown) {
  a->connect({b->address().gid, Qpn{0x77}});
  wire.run(300ms);
  EXPECT_EQ(std::get<CmRequest>(wire.all<CmRequest>().at(1).message.body).service_id,
            0x0100000000000077);
}

TEST_F(ConnectionsTest, OnlyIdleConnectionsAreReaped) {
  b->receives_data = true;
  establish();
  wire.run(11min);
  EXPECT_EQ(wire.log.size(), 3);
  a->busy = false;
  wire.run(65s);
  EXPECT_EQ(a->closures, std::vector<std::string>{"idle"});
  EXPECT_TRUE(a->qps.empty() && b->qps.empty());
}

TEST_F(ConnectionsTest, KeepsReceivingForAWhileAfterItsOwnDisconnect) {
  establish();
  b->cm.reset_peer(b->interface, a->address().gid, wire.now);
  wire.run(2500ms);
  EXPECT_EQ(a->closures, std::vector<std::string>{"the peer disconnected"});
  EXPECT_EQ(b->qps.size(), 1);
  wire.run(1s);
  EXPECT_TRUE(a->qps.empty() && b->qps.empty());
}

TEST_F(ConnectionsTest, IgnoresADisconnectFromTheWrongPortOrForTheWrongQp) {
  establish();
  CmMessage message = wire.all<CmReply>().at(0).message;
  const Qpn qpn = a->qps.begin()->second.qpn;
  message.body = CmDisconnect{qpn};
  deliver(*a, message, Lid{9});
  message.body = CmDisconnect{Qpn{1}};
  deliver(*a, message, b->lid);
  EXPECT_TRUE(a->reaches(*b));
  EXPECT_EQ(wire.all<CmDisconnected>().size(), 1);
  EXPECT_EQ(wire.all<CmDisconnected>().at(0).to, Lid{9});
}

TEST_F(ConnectionsTest, AQpErrorFreesTheQpAndTheNextPacketReconnects) {
  establish();
  a->cm.on_qp_error(a->qps.begin()->first, wire.now);
  EXPECT_TRUE(a->qps.empty());
  EXPECT_EQ(a->closures.size(), 1);
  establish();
}

TEST_F(ConnectionsTest, ConnectionsThatFailAtOnceDoNotChurn) {
  a->on_closed = [this](const Peer& peer) { a->connect(peer); };
  establish();
  for (int step = 0; step < 6'000; ++step) {
    if (!a->sending.empty()) a->cm.on_qp_error(a->sending.begin()->second, wire.now);
    wire.run(10ms);
  }
  EXPECT_LT(a->cm.counters().opened, 13);
}

TEST_F(ConnectionsTest, ARestartedPeerThatReusesItsQpnGetsThrough) {
  establish();
  a.emplace(wire, 1, 2);
  a->connect(b->address());
  wire.run(5s);
  EXPECT_EQ(b->cm.counters().stale, 1);
  EXPECT_TRUE(a->reaches(*b));
  EXPECT_EQ(b->qps.size(), 1);
}

TEST_F(ConnectionsTest, ANewConnectionReplacesOneThatThePeerHasForgotten) {
  establish();
  wire.drop = is<CmDisconnect>;
  a->cm.disconnect(a->interface, b->address(), wire.now);
  establish();
  wire.run(20s);
  EXPECT_EQ(b->qps.size(), 1);
  EXPECT_TRUE(a->reaches(*b));
}

TEST_F(ConnectionsTest, AtTheLimitAnIdleIncomingConnectionGivesWay) {
  b.emplace(wire, 2, 1, ConnectionLimits{.incoming = 1});
  b->receives_data = true;
  establish();
  CmNode c(wire, 3);
  c.connect(b->address());
  wire.run(20s);
  EXPECT_TRUE(a->reaches(*b) && !c.reaches(*b));
  b->receives_data = false;
  wire.run(95s);
  EXPECT_TRUE(c.reaches(*b));
}

TEST_F(ConnectionsTest, PastTheOutgoingLimitAPeerUsesDatagrams) {
  a.emplace(wire, 1, 1, ConnectionLimits{.outgoing = 1});
  establish();
  CmNode c(wire, 3);
  a->connect(c.address());
  wire.run(4s);
  EXPECT_EQ(a->failures, std::vector<std::string>{"the limit of 1 connections is reached"});
  EXPECT_EQ(a->qps.size(), 1);
}

TEST_F(ConnectionsTest, RemovingAnInterfaceTellsPeersAndFreesAtOnce) {
  b->connect(a->address());
  establish();
  a->cm.remove_interface(a->interface);
  EXPECT_TRUE(a->qps.empty());
  wire.run(4s);
  EXPECT_TRUE(b->qps.empty());
  EXPECT_TRUE(a->closures.empty());
}

TEST_F(ConnectionsTest, TwoThousandPeersThatVanishLeaveNothing) {
  std::list<CmNode> peers;
  for (uint16_t number = 3; number < 2'003; ++number) {
    peers.emplace_back(wire, number).connect(a->address());
    a->connect(peers.back().address());
  }
  wire.run(10ms);
  EXPECT_EQ(a->qps.size(), 4'000);
  peers.clear();
  a->busy = false;
  wire.run(6min);
  EXPECT_TRUE(a->qps.empty() && a->cm.list(a->interface).empty());
}

void disturb(CmWire& wire, CmNode& node, const CmNode& other) {
  switch (wire.random.next() % 12) {
    case 0: node.cm.disconnect(node.interface, other.address(), wire.now); break;
    case 1: node.cm.reset_peer(node.interface, other.address().gid, wire.now); break;
    case 2:
      if (!node.qps.empty()) node.cm.on_qp_error(node.qps.rbegin()->first, wire.now);
      break;
    case 3:
      node.cm.set_port(std::nullopt, wire.now);
      node.cm.set_port(CmPort{Guid(node.lid), node.address().gid, node.lid}, wire.now);
      break;
    default: node.connect(other.address());
  }
  node.can_create = wire.random.next() % 10 != 0;
  node.can_modify = wire.random.next() % 10 != 0;
}

// A sender whose far QP has gone finds out as hardware would tell it.
void send_traffic(CmWire& wire, CmNode& node, const CmNode& other) {
  node.can_create = node.can_modify = true;
  if (node.connect(other.address()) == Reachability::connected && !node.reaches(other)) {
    node.cm.on_qp_error(node.sending.at(other.address()), wire.now);
  }
}

TEST(ConnectionsSimulation, ConvergesAndLeaksNothingAfterLossDuplicationAndReordering) {
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    CmWire wire{.random = Random(seed),
                .loss_percent = 30,
                .duplicate_percent = 20,
                .longest_delay = 700ms};
    CmNode a(wire, 1, seed);
    CmNode b(wire, 2, seed);
    a.on_closed = [&](const Peer& peer) { a.connect(peer); };
    for (int step = 0; step < 60; ++step) {
      disturb(wire, a, b);
      disturb(wire, b, a);
      wire.run(wire.random.between(10ms, 1s));
    }
    wire.loss_percent = wire.duplicate_percent = 0;
    wire.longest_delay = {};
    for (int second = 0; second < 50; ++second) {
      send_traffic(wire, a, b);
      send_traffic(wire, b, a);
      wire.run(1s);
    }
    ASSERT_TRUE(a.reaches(b) && b.reaches(a));
    ASSERT_EQ(a.qps.size() + b.qps.size(), 4);
    a.on_closed = {};
    a.cm.disconnect(a.interface, b.address(), wire.now);
    b.cm.disconnect(b.interface, a.address(), wire.now);
    wire.run(4s);
    ASSERT_TRUE(a.qps.empty() && b.qps.empty());
    ASSERT_EQ(a.cm.count(Direction::incoming) + a.cm.count(Direction::outgoing), 0);
  }
}

}  // namespace
}  // namespace ipoib::fabric::test
