#include <poll.h>

#include "rig.hpp"

namespace ipoib::hca::soft {
namespace {

class Faults : public SoftTest {
 protected:
  bool passes() {
    a->send(a->request(hello, *b));
    return !b->receive().empty();
  }
};

TEST_F(Faults, AReplugLosesMembershipsAndNeedsTheSm) {
  a->listen(broadcast);
  fabric.stop_sm();
  EXPECT_TRUE(passes());
  fabric.set_link(0, false);
  EXPECT_EQ(a->events(), Events{IBV_EVENT_PORT_ERR});
  fabric.set_link(0, true);
  EXPECT_EQ(a->hca->query_port().state, LinkState::awaiting_subnet_manager);
  EXPECT_FALSE(passes());
  fabric.restart_sm();
  EXPECT_EQ(a->events(), (Events{IBV_EVENT_PORT_ACTIVE, IBV_EVENT_CLIENT_REREGISTER}));
  EXPECT_TRUE(passes());
  EXPECT_EQ(fabric.join_state(0, broadcast), 0);
}

TEST_F(Faults, AnOldLidLeadsNowhere) {
  const ibv_send_wr stale = a->request(hello, *b);
  fabric.change_lid(1);
  EXPECT_EQ(b->events(), Events{IBV_EVENT_LID_CHANGE});
  a->send(stale);
  EXPECT_EQ(fabric.lost(Loss::no_route), 1);
  EXPECT_TRUE(passes());
}

TEST_F(Faults, AQpKeepsItsIndexWhenThePkeyMoves) {
  fabric.move_pkey(0, default_pkey);
  EXPECT_EQ(a->events(), Events{IBV_EVENT_PKEY_CHANGE});
  EXPECT_FALSE(passes());
  a->set_state(*a->qp, IBV_QPS_RESET);
  a->start(*a->qp, 1);
  EXPECT_TRUE(passes());
}

TEST_F(Faults, PartitionsComeAndGo) {
  const Pkey pkey{0x8123};
  fabric.add_partition({.pkey = pkey, .has_broadcast_group = false});
  EXPECT_EQ(a->hca->query_port().pkeys[1], pkey);
  EXPECT_FALSE(fabric.has_group(broadcast_mgid(pkey)));
  fabric.add_partition({.pkey = pkey});
  EXPECT_TRUE(fabric.has_group(broadcast_mgid(pkey)));
  fabric.remove_partition(pkey);
  EXPECT_FALSE(fabric.has_group(broadcast_mgid(pkey)));
  EXPECT_EQ(a->hca->query_port().pkeys[1], Pkey{});
  EXPECT_EQ(a->events(), Events(2, IBV_EVENT_PKEY_CHANGE));
}

TEST_F(Faults, OneSendFails) {
  fabric.fail_next_send(0);
  EXPECT_FALSE(passes());
  EXPECT_EQ(a->hca->query_qp_state(*a->qp), IBV_QPS_SQE);
  a->set_state(*a->qp, IBV_QPS_RTS);
  EXPECT_TRUE(passes());
}

TEST_F(Faults, ABrokenQpNeedsAReset) {
  fabric.break_qps(0);
  EXPECT_EQ(a->events(), (Events{IBV_EVENT_QP_FATAL, IBV_EVENT_QP_LAST_WQE_REACHED}));
  EXPECT_FALSE(passes());
  EXPECT_THROW(a->set_state(*a->qp, IBV_QPS_RTS), Error);
  a->set_state(*a->qp, IBV_QPS_RESET);
  a->start(*a->qp);
  EXPECT_TRUE(passes());
}

TEST_F(Faults, ABrokenCqCompletesNothing) {
  fabric.break_cqs(0);
  EXPECT_EQ(a->events(), Events(2, IBV_EVENT_CQ_ERR));
  a->post(a->request(hello, *b));
  EXPECT_TRUE(a->sent().empty());
}

TEST_F(Faults, CompletionsStickUntilAReset) {
  fabric.stick_completions(0, a->qpn());
  EXPECT_EQ(a->post(a->request(hello, *b)), 0);
  EXPECT_TRUE(a->sent().empty() && b->receive().empty() && a->events().empty());
  a->set_state(*a->qp, IBV_QPS_RESET);
  a->start(*a->qp);
  EXPECT_TRUE(passes());
}

TEST_F(Faults, AVanishedDeviceMustBeOpenedAgain) {
  a->listen(broadcast);
  const ibv_send_wr request = a->request(hello, *b);
  fabric.set_device_present(0, false);
  EXPECT_EQ(a->events(), Events{IBV_EVENT_DEVICE_FATAL});
  EXPECT_THROW(fabric.find({"soft0"}), Error);
  fabric.set_device_present(0, true);
  EXPECT_THROW(a->hca->query_port(), Error);
  a->post(request);
  EXPECT_TRUE(a->sent().empty() && b->receive().empty());
  a.emplace(fabric, "soft0");
  EXPECT_TRUE(passes());
}

TEST_F(Faults, TheKernelsBounceSilentlyClearsTheFullBits) {
  a->ask(MadMethod::set, member_mask::join, a->member(broadcast, 3));
  fabric.bounce_kernel_interface(0, default_pkey, false);
  EXPECT_EQ(fabric.join_state(0, broadcast), 2);
  fabric.bounce_kernel_interface(0, default_pkey, true);
  EXPECT_EQ(fabric.join_state(0, broadcast), 3);
  EXPECT_TRUE(a->events().empty());
}

TEST_F(Faults, AnythingCanBeInjected) {
  EXPECT_TRUE(fabric.inject(0, a->qpn(), {hello, Lid{9}}, Route{b->gid(), broadcast}));
  const Arrival arrival = a->receive().at(0);
  EXPECT_EQ(arrival.frame, hello);
  EXPECT_EQ(load<Gid>(&arrival.headroom[24]), broadcast);
  fabric.inject_mad(0, {{Lid{9}}, {0xee}});
  EXPECT_EQ(a->hca->receive_mad().value().bytes[0], 0xee);
}

std::vector<bool> survivors(uint64_t seed) {
  FaultyFabric fabric({.seed = seed, .virtual_time = true});
  Node node(fabric, "soft0");
  Node peer(fabric, "soft1");
  fabric.set_data_loss(30);
  std::vector<bool> arrived;
  for (int i = 0; i < 1000; ++i) {
    node.send(node.request({1}, peer));
    arrived.push_back(!peer.receive().empty());
  }
  EXPECT_NEAR(double(fabric.lost(Loss::injected)), 300, 60);
  return arrived;
}

TEST(DataLoss, FollowsTheSeed) {
  EXPECT_EQ(survivors(1), survivors(1));
  EXPECT_NE(survivors(1), survivors(2));
}

TEST(RealTime, ADescriptorIsReadableJustWhileThereIsWork) {
  FaultyFabric fabric;
  Node node(fabric, "soft0");
  const auto readable = [&] {
    pollfd watch{.fd = node.hca->descriptors().at(0), .events = POLLIN};
    return ::poll(&watch, 1, 0) == 1;
  };
  EXPECT_FALSE(readable());
  node.send_to_host(fabric.add_host({}), {1});
  EXPECT_TRUE(readable());
  fabric.advance({});
  EXPECT_FALSE(readable());
  node.tell_sa(MadMethod::get, 0, ClassPortInfo{});
  fabric.advance({});
  EXPECT_TRUE(readable());
  node.sa_mail();
  EXPECT_FALSE(readable());
  fabric.break_qps(0);
  EXPECT_TRUE(readable());
  node.events();
  EXPECT_FALSE(readable());
}

}  // namespace
}  // namespace ipoib::hca::soft
