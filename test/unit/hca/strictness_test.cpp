#include <algorithm>

#include "rig.hpp"

namespace ipoib::hca::soft {
namespace {

class Strictness : public SoftTest {};

TEST_F(Strictness, ADatagramFollowsFortyBytesOfGarbageOrAGrh) {
  EXPECT_EQ(a->send(a->request(hello, *b)), IBV_WC_SUCCESS);
  a->send(a->request(hello, &a->ah_to(b->lid(), b->gid()), b->qpn()));
  const auto arrivals = b->receive();
  ASSERT_EQ(arrivals.size(), 2);
  EXPECT_EQ(arrivals[0].frame, hello);
  EXPECT_EQ(arrivals[0].headroom, Frame(grh_size, 0xff));
  EXPECT_EQ(arrivals[0].wc.wc_flags, 0);
  EXPECT_EQ(Lid{arrivals[0].wc.slid}, a->lid());
  EXPECT_EQ(Qpn{arrivals[0].wc.src_qp}, a->qpn());
  EXPECT_EQ(arrivals[1].wc.wc_flags, IBV_WC_GRH);
  EXPECT_EQ(load<Gid>(&arrivals[1].headroom[8]), a->gid());
  EXPECT_EQ(load<Gid>(&arrivals[1].headroom[24]), b->gid());
}

TEST_F(Strictness, WrongAddressesAndKeysLoseTheDatagram) {
  ibv_send_wr request = a->request(hello, *b);
  ++request.wr.ud.remote_qkey;
  a->send(request);
  a->send(a->request(hello, &a->ah_to(b->lid()), Qpn{0x7777}));
  a->send(a->request(hello, &a->ah_to(b->lid(), a->gid()), b->qpn()));
  fabric.set_membership(0, default_pkey, Membership::limited);
  fabric.set_membership(1, default_pkey, Membership::limited);
  a->send(a->request(hello, *b));
  EXPECT_TRUE(b->receive().empty());
  for (Loss loss : {Loss::bad_qkey, Loss::no_qp, Loss::no_route, Loss::bad_pkey}) {
    EXPECT_EQ(fabric.lost(loss), 1) << int(loss);
  }
}

TEST_F(Strictness, AnEmptyReceiveQueueLosesTheDatagramAndAFullOneRefuses) {
  EXPECT_EQ(b->post_receive(0), ENOMEM);
  expect_misuse("8 of 8");
  for (int i = 0; i < 9; ++i) a->send(a->request(hello, *b));
  EXPECT_EQ(fabric.lost(Loss::no_buffer), 1);
}

TEST_F(Strictness, ABadKeyStopsTheSendQueueUntilItIsRestarted) {
  const ibv_send_wr request = a->request(hello, *b);
  ++request.sg_list->lkey;
  EXPECT_EQ(a->send(request), IBV_WC_LOC_PROT_ERR);
  expect_misuse("lkey");
  EXPECT_EQ(a->hca->query_qp_state(*a->qp), IBV_QPS_SQE);
  EXPECT_EQ(a->send(a->request(hello, *b)), IBV_WC_WR_FLUSH_ERR);
  b->send(b->request(hello, *a));
  EXPECT_EQ(a->receive().size(), 1);
  a->set_state(*a->qp, IBV_QPS_RTS);
  EXPECT_EQ(a->send(a->request(hello, *b)), IBV_WC_SUCCESS);
}

TEST_F(Strictness, ASegmentMustEndWithinItsRegion) {
  const ibv_send_wr request = a->request(hello, *b);
  request.sg_list->addr = a->buffer(0).addr + a->memory.size() - hello.size() + 1;
  EXPECT_EQ(a->send(request), IBV_WC_LOC_PROT_ERR);
  expect_misuse("lkey");
}

TEST_F(Strictness, ADatagramMustFitTheMtu) {
  EXPECT_EQ(a->send(a->request(Frame(4096), *b)), IBV_WC_SUCCESS);
  EXPECT_EQ(a->send(a->request(Frame(4097), *b)), IBV_WC_LOC_LEN_ERR);
  expect_misuse("MTU");
}

TEST_F(Strictness, SegmentAndInlineLimitsGiveEnomem) {
  ibv_send_wr request = a->request(Frame(65), *b);
  request.send_flags |= IBV_SEND_INLINE;
  EXPECT_EQ(a->post(request), ENOMEM);
  expect_misuse("inline");
  request = a->request(hello, *b);
  request.num_sge = 3;
  EXPECT_EQ(a->post(request), ENOMEM);
  expect_misuse("segments");
}

TEST_F(Strictness, UnsignalledSendsHoldSlotsUntilALaterCompletionIsPolled) {
  const ibv_send_wr signalled = a->request(hello, *b);
  ibv_send_wr quiet = signalled;
  quiet.send_flags = 0;
  for (int i = 0; i < 7; ++i) ASSERT_EQ(a->post(quiet), 0);
  EXPECT_TRUE(a->sent().empty());
  ASSERT_EQ(a->post(signalled), 0);
  EXPECT_EQ(a->post(quiet), ENOMEM);
  expect_misuse("full");
  EXPECT_EQ(a->sent().size(), 1);
  for (int i = 0; i < 8; ++i) EXPECT_EQ(a->post(quiet), 0);
}

TEST_F(Strictness, MessagesAreGatheredAndScattered) {
  const Owned<ibv_srq> spare = std::exchange(b->srq, b->hca->create_srq(*b->domain, 1, 2));
  b->qp = b->create_qp(IBV_QPT_UD);
  b->start(*b->qp);
  std::array to{b->buffer(0, grh_size + 1), b->buffer(1)};
  ibv_recv_wr receive{.sg_list = to.data(), .num_sge = 2};
  ibv_recv_wr* refused = nullptr;
  ASSERT_EQ(ibv_post_srq_recv(b->srq.get(), &receive, &refused), 0);
  ibv_send_wr request = a->request(hello, *b);
  std::array from{*request.sg_list, *request.sg_list};
  request.sg_list = from.data();
  request.num_sge = 2;
  a->send(request);
  const uint8_t* rest = &b->memory[test_buffer_bytes];
  EXPECT_EQ(b->memory[grh_size], 1);
  EXPECT_EQ(Frame(rest, rest + 9), (Frame{2, 3, 4, 5, 1, 2, 3, 4, 5}));
}

TEST_F(Strictness, ASmallBufferStopsTheReceiver) {
  for (int i = 0; i < 8; ++i) a->send(a->request(hello, *b));
  b->post_receive(0, grh_size + 4);
  a->send(a->request(hello, *b));
  expect_misuse("1 bytes too small");
  std::array<ibv_wc, 9> completions{};
  ASSERT_EQ(ibv_poll_cq(b->receive_cq.get(), 9, completions.data()), 9);
  EXPECT_EQ(completions[8].status, IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(b->hca->query_qp_state(*b->qp), IBV_QPS_ERR);
}

TEST_F(Strictness, TheStateMachineIsEnforced) {
  const auto qp = a->create_qp(IBV_QPT_UD);
  EXPECT_EQ(a->post(a->request(hello, *b), qp.get()), EINVAL);
  expect_misuse("before RTS");
  EXPECT_THROW(a->set_state(*qp, IBV_QPS_RTS), Error);
  expect_misuse("cannot go");
  EXPECT_THROW(a->set_state(*qp, IBV_QPS_INIT), Error);
  expect_misuse("missing");
  EXPECT_THROW(a->start(*qp, 128), Error);
  expect_misuse("P_Key index");
}

TEST_F(Strictness, ErrFlushesOwnReceivesButLeavesAnSrq) {
  a->set_state(*a->qp, IBV_QPS_ERR);
  EXPECT_EQ(a->events(), Events{IBV_EVENT_QP_LAST_WQE_REACHED});
  EXPECT_EQ(fabric.resources(0).posted_receives, 8);

  const auto qp = a->create_qp(IBV_QPT_UD, false);
  a->start(*qp);
  ibv_sge segment = a->buffer(9);
  ibv_recv_wr receive{.wr_id = 9, .sg_list = &segment, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  ASSERT_EQ(ibv_post_recv(qp.get(), &receive, &refused), 0);
  a->set_state(*qp, IBV_QPS_ERR);
  ibv_wc wc{};
  ASSERT_EQ(ibv_poll_cq(a->receive_cq.get(), 1, &wc), 1);
  EXPECT_EQ(wc.status, IBV_WC_WR_FLUSH_ERR);
  EXPECT_EQ(wc.wr_id, 9);
}

TEST_F(Strictness, AResetDiscardsThatQpsCompletionsAndTheirBuffers) {
  const auto other = b->create_qp(IBV_QPT_UD);
  b->start(*other);
  a->send(a->request(hello, *b));
  a->send(a->request(hello, &a->ah_to(b->lid()), Qpn{other->qp_num}));
  b->post(b->request(hello, *a));
  b->set_state(*b->qp, IBV_QPS_RESET);
  EXPECT_TRUE(b->sent().empty());
  const auto arrivals = b->receive();
  ASSERT_EQ(arrivals.size(), 1);
  EXPECT_EQ(arrivals[0].wc.qp_num, other->qp_num);
  EXPECT_EQ(fabric.resources(1).posted_receives, 7);
}

TEST_F(Strictness, ACqOverrunIsFatal) {
  Node small(fabric, "soft2", {.cq_depth = 2});
  for (int i = 0; i < 3; ++i) a->send(a->request(hello, small));
  expect_misuse("overran");
  const auto event = small.hca->next_event();
  EXPECT_EQ(event.value().type, IBV_EVENT_CQ_ERR);
  EXPECT_EQ(event.value().queue, small.receive_cq.get());
  EXPECT_EQ(small.receive().size(), 2);
  small.set_state(*small.qp, IBV_QPS_RESET);
  small.start(*small.qp);
  a->send(a->request(hello, small));
  EXPECT_TRUE(small.receive().empty());
}

TEST_F(Strictness, MulticastNeedsAJoinAndAnAttachAndLoopsBack) {
  const McMemberRecord group = a->listen(broadcast);
  const auto heard = [&] {
    a->multicast(group, hello);
    EXPECT_EQ(a->receive().size(), 1);
    return b->receive().size();
  };
  b->hca->attach(*b->qp, broadcast, group.mlid);
  EXPECT_EQ(heard(), 0);
  b->ask(MadMethod::set, member_mask::join, b->member(broadcast, join_state::send_only_full));
  EXPECT_EQ(heard(), 0);
  b->ask(MadMethod::set, member_mask::join, b->member(broadcast));
  EXPECT_EQ(heard(), 1);
  b->hca->detach(*b->qp, broadcast, group.mlid);
  EXPECT_EQ(heard(), 0);
}

TEST_F(Strictness, AMulticastSenderMustHaveJoined) {
  a->multicast(b->listen(broadcast), hello);
  EXPECT_TRUE(b->receive().empty());
  EXPECT_EQ(fabric.lost(Loss::not_joined), 1);
}

TEST_F(Strictness, AnAhMustOutliveItsCompletions) {
  a->send(a->request(hello, *b));
  a->ahs.clear();
  const ibv_send_wr request = a->request(hello, *b);
  a->post(request);
  a->ahs.clear();
  expect_misuse("before its sends");
  a->sent();
  EXPECT_EQ(a->send(request), IBV_WC_LOC_QP_OP_ERR);
  expect_misuse("AH is destroyed");
}

TEST_F(Strictness, DetachComesBeforeDestroy) {
  const Lid mlid{0xc123};
  a->hca->detach(*a->qp, broadcast, mlid);
  expect_misuse("not attached");
  a->hca->attach(*a->qp, broadcast, mlid);
  a->qp.reset();
  expect_misuse("while attached");
}

TEST_F(Strictness, AQueueInUseCannotBeDestroyed) {
  a->srq.reset();
  expect_misuse("an SRQ");
  a->send_cq.reset();
  expect_misuse("a CQ");
  a.reset();
  expected_misuses += 2;  // so neither can their domain, and the device closes with leaks
}

TEST_F(Strictness, ResourcesAreCounted) {
  a->listen(broadcast);
  a->ah_to(b->lid());
  EXPECT_EQ(fabric.resources(0), (Resources{1, 1, 2, 1, 1, 1, 1, 1, 8}));
  a.reset();
  EXPECT_EQ(fabric.resources(0), Resources{.memberships = 1});
}

class GrhPort : public SoftTest {
 protected:
  GrhPort() : SoftTest({.ports = {{.requires_grh = true}, {}}}) {}
};

TEST_F(GrhPort, RefusesAddressesAndMadsWithoutOne) {
  EXPECT_THROW(a->ah_to(b->lid()), Error);
  expect_misuse("GRH");
  a->tell_sa(MadMethod::get, 0, ClassPortInfo{});
  expect_misuse("GRH");
  a->hca->send_mad({.lid = a->hca->query_port().sm_lid, .gid = Gid{}},
                   encode(SaMessage{.record = ClassPortInfo{}}));
  EXPECT_EQ(a->sa_mail().size(), 1);
}

class Reliable : public SoftTest {
 protected:
  void connect(uint32_t psn, uint8_t rnr_retries, ibv_mtu far_mtu = IBV_MTU_4096) {
    a->connect(*near, b->lid(), Qpn{far->qp_num}, 0);
    b->connect(*far, a->lid(), Qpn{near->qp_num}, 100, far_mtu);
    a->start_sending(*near, psn, rnr_retries);
  }
  ibv_wc_status send() { return a->send(a->request(hello), near.get()); }

  Owned<ibv_qp> near = a->create_qp(IBV_QPT_RC);
  Owned<ibv_qp> far = b->create_qp(IBV_QPT_RC);
};

TEST_F(Reliable, DeliversWithoutHeadroomAndFailsAtAnEmptyQueue) {
  connect(100, 0);
  for (int i = 0; i < 8; ++i) EXPECT_EQ(send(), IBV_WC_SUCCESS);
  EXPECT_EQ(send(), IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_EQ(a->hca->query_qp_state(*near), IBV_QPS_ERR);
  EXPECT_EQ(b->receive(0).at(7).frame, hello);
  EXPECT_EQ(b->events(), Events{IBV_EVENT_COMM_EST});
}

TEST_F(Reliable, WaitsInOrderForBuffers) {
  connect(100, 7);
  for (int i = 0; i < 8; ++i) send();
  for (uint8_t i = 0; i < 3; ++i) {
    ibv_send_wr request = a->request({i});
    request.send_flags |= IBV_SEND_INLINE;
    a->post(request, near.get());
  }
  wait(1s);
  EXPECT_TRUE(a->sent().empty());
  b->receive(0);
  EXPECT_EQ(a->sent().size(), 3);
  const auto arrivals = b->receive(0);
  for (uint8_t i = 0; i < 3; ++i) EXPECT_EQ(arrivals.at(i).frame, Frame{i});
}

TEST_F(Reliable, AWrongPsnTimesOutAndFlushesTheRest) {
  connect(99, 0);
  for (int i = 0; i < 2; ++i) a->post(a->request(hello), near.get());
  wait(60ms);
  EXPECT_TRUE(a->sent().empty());
  wait(10ms);
  const auto completions = a->sent();
  EXPECT_EQ(completions.at(0).status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(completions.at(1).status, IBV_WC_WR_FLUSH_ERR);
}

TEST_F(Reliable, PathMtusMustAgree) {
  connect(100, 0, IBV_MTU_2048);
  EXPECT_EQ(send(), IBV_WC_REM_INV_REQ_ERR);
  expect_misuse("path MTU");
}

}  // namespace
}  // namespace ipoib::hca::soft
