#include <algorithm>

#include "rig.hpp"

namespace ipoib::hca::soft {
namespace {

class Sa : public SoftTest {
 protected:
  using SoftTest::SoftTest;

  MadStatus join(Node& node, const Gid& mgid, uint8_t state, uint64_t mask = member_mask::create) {
    return node.ask(MadMethod::set, mask, node.member(mgid, state)).status;
  }
  MadStatus leave(Node& node, const Gid& mgid, uint8_t state) {
    return node.ask(MadMethod::remove, member_mask::leave, node.member(mgid, state)).status;
  }
  std::vector<Trap> traps() {
    std::vector<Trap> heard;
    for (const SaMessage& report : a->sa_mail())
      heard.push_back(std::get<Notice>(report.record).trap);
    return heard;
  }
  std::vector<uint32_t> answers_to(int requests) {
    for (int i = 0; i < requests; ++i) a->tell_sa(MadMethod::get, 0, ClassPortInfo{});
    wait(1s);
    std::vector<uint32_t> transactions;
    for (const SaMessage& answer : a->sa_mail()) transactions.push_back(answer.transaction);
    return transactions;
  }

  const Gid group = multicast_mgid(ip("239.1.2.3"), broadcast);
};

TEST_F(Sa, TheBroadcastJoinTellsTheGroupsParameters) {
  const SaMessage answer = a->ask(
      MadMethod::set, member_mask::join,
      McMemberRecord{.mgid = broadcast, .port_gid = a->gid(), .pkey = {0xffff}, .join_state = 1});
  const auto record = std::get<McMemberRecord>(answer.record);
  EXPECT_EQ(answer.method, MadMethod::get_response);
  EXPECT_EQ(record.qkey, 0x0b1b);
  EXPECT_EQ(mtu_bytes(record.mtu.code), 2048);
  EXPECT_EQ(record.mlid, Lid{0xc000});
  EXPECT_EQ(fabric.sa_counts().joins, 1);
}

TEST_F(Sa, CreatingTakesTheFullMaskAndAFullMember) {
  EXPECT_EQ(join(*a, group, 1, member_mask::join), MadStatus::too_few_components);
  EXPECT_EQ(join(*a, group, 4), MadStatus::request_invalid);
  EXPECT_FALSE(fabric.has_group(group));
  EXPECT_EQ(join(*a, group, 8), MadStatus::ok);
  EXPECT_EQ(fabric.sa_counts().groups_created, 1);
}

TEST_F(Sa, BitsAreNotCountedAndAGroupGoesWithItsLastFullMember) {
  join(*a, group, 1);
  join(*a, group, 3);
  join(*b, group, 2);
  EXPECT_EQ(fabric.join_state(0, group), 3);
  EXPECT_EQ(leave(*a, group, 8), MadStatus::request_invalid);
  EXPECT_EQ(leave(*a, group, 1), MadStatus::ok);
  EXPECT_FALSE(fabric.has_group(group));
  join(*a, broadcast, 1);
  leave(*a, broadcast, 1);
  EXPECT_TRUE(fabric.has_group(broadcast));
}

TEST_F(Sa, AGetFindsOneMembership) {
  const auto get = [&] {
    return a->ask(MadMethod::get, member_mask::mgid | member_mask::port_gid, a->member(broadcast));
  };
  EXPECT_EQ(get().status, MadStatus::no_records);
  join(*a, broadcast, 1);
  EXPECT_EQ(get().status, MadStatus::ok);
}

TEST_F(Sa, MulticastLidsRunOutAndReturn) {
  fabric.set_multicast_lids(2);
  const Gid other = multicast_mgid(ip("239.9.9.9"), broadcast);
  EXPECT_EQ(join(*a, group, 1), MadStatus::ok);
  EXPECT_EQ(join(*a, other, 1), MadStatus::no_resources);
  EXPECT_THROW(fabric.add_host(host_spec(2)), Error);
  leave(*a, group, 1);
  EXPECT_EQ(join(*a, other, 1), MadStatus::ok);
}

TEST_F(Sa, APathHasThePeersLidAndTheSmallerMtu) {
  const HostStatus host = fabric.host(fabric.add_host({.port_mtu = 1024}));
  const auto path = std::get<PathRecord>(a->ask_path(host.address.gid).record);
  EXPECT_EQ(path.dlid, host.lid);
  EXPECT_EQ(path.slid, a->lid());
  EXPECT_EQ(mtu_bytes(path.mtu.code), 1024);
  EXPECT_EQ(a->ask_path(Gid::of(Guid{5})).status, MadStatus::invalid_gid);
  EXPECT_EQ(a->ask_path(host.address.gid, Pkey{5}).status, MadStatus::no_records);
}

TEST_F(Sa, TwoLimitedMembersHaveNoPath) {
  fabric.set_membership(0, default_pkey, Membership::limited);
  EXPECT_EQ(a->ask_path(b->gid()).status, MadStatus::ok);
  fabric.set_membership(1, default_pkey, Membership::limited);
  EXPECT_EQ(a->ask_path(b->gid()).status, MadStatus::no_records);
}

TEST_F(Sa, SubscribersGetReportsUntilARestart) {
  const HostIndex host = fabric.add_host({});
  ASSERT_TRUE(a->hca->claim_sa_reports());
  for (uint16_t trap = 64; trap <= 67; ++trap)
    a->ask(MadMethod::set, 0, InformInfo{.trap = Trap{trap}});
  join(*b, group, 1);
  leave(*b, group, 1);
  EXPECT_EQ(traps(), (std::vector{Trap::group_created, Trap::group_deleted}));
  fabric.change_host_lid(host, Traps::withheld);
  fabric.change_host_lid(host);
  EXPECT_EQ(traps(), (std::vector{Trap::port_out_of_service, Trap::port_in_service}));
  fabric.restart_sm();
  fabric.change_host_lid(host);
  EXPECT_TRUE(traps().empty());
}

TEST_F(Sa, HasMoods) {
  fabric.set_sa_mood(SaMood::silent);
  EXPECT_TRUE(answers_to(1).empty());
  fabric.set_sa_mood(SaMood::busy);
  EXPECT_EQ(join(*a, broadcast, 1), MadStatus::busy);
  fabric.set_sa_mood(SaMood::unaware_of_ports);
  EXPECT_EQ(join(*a, broadcast, 1), MadStatus::request_invalid);
  EXPECT_EQ(fabric.sa_counts().requests, 3);
  EXPECT_EQ(fabric.join_state(0, broadcast), 0);
}

TEST_F(Sa, AMoveLosesMembershipsAndTheOldLid) {
  join(*a, broadcast, 1);
  const Lid old = a->hca->query_port().sm_lid;
  fabric.move_sm();
  EXPECT_EQ(a->events(), Events{IBV_EVENT_CLIENT_REREGISTER});
  EXPECT_EQ(fabric.join_state(0, broadcast), 0);
  a->hca->send_mad({old}, encode(SaMessage{.record = ClassPortInfo{}}));
  EXPECT_TRUE(a->sa_mail().empty());
  EXPECT_EQ(join(*a, broadcast, 1), MadStatus::ok);
}

TEST_F(Sa, MadsAreLostDuplicatedAndReordered) {
  fabric.set_mad_faults({.loss_percent = 100});
  EXPECT_TRUE(answers_to(5).empty());
  fabric.set_mad_faults({.duplicate_percent = 100});
  EXPECT_EQ(answers_to(1).size(), 4);
  fabric.set_mad_faults({.most_delay = 400ms});
  const auto order = answers_to(20);
  EXPECT_EQ(order.size(), 20);
  EXPECT_FALSE(std::ranges::is_sorted(order));
}

class OddSa : public Sa {
 protected:
  OddSa()
      : Sa({.ports = {{}, {.mtu = 1024, .kernel_owns_cm = true}, {.rate = 2}},
            .share_solicited_node_mlids = true,
            .sa_queries_per_second = 10,
            .sa_backlog = 15}) {}

  MadStatus join_slowly(Node& node, const Gid& mgid, Lid* mlid = nullptr) {
    node.tell_sa(MadMethod::set, member_mask::create, node.member(mgid));
    wait(200ms);
    const SaMessage answer = node.sa_mail().at(0);
    if (mlid != nullptr) *mlid = std::get<McMemberRecord>(answer.record).mlid;
    return answer.status;
  }
};

TEST_F(OddSa, ServesAtItsRateAndDropsTheExcess) {
  EXPECT_EQ(answers_to(20).size(), 9);
  EXPECT_EQ(answers_to(0).size(), 6);
  EXPECT_EQ(fabric.sa_counts().dropped_in_overload, 5);
}

TEST_F(OddSa, APortBelowTheGroupsMtuOrRateCannotJoin) {
  Node slow(fabric, "soft2");
  EXPECT_EQ(join_slowly(*b, broadcast), MadStatus::request_invalid);
  EXPECT_EQ(join_slowly(slow, broadcast), MadStatus::request_invalid);
}

TEST_F(OddSa, SolicitedNodeGroupsShareAnMlid) {
  std::array<Lid, 3> mlids{};
  join_slowly(*a, multicast_mgid(solicited_node(ip("::1")), broadcast), mlids.data());
  join_slowly(*a, multicast_mgid(solicited_node(ip("::2")), broadcast), &mlids[1]);
  join_slowly(*a, group, &mlids[2]);
  EXPECT_EQ(mlids[0], mlids[1]);
  EXPECT_NE(mlids[0], mlids[2]);
}

TEST_F(OddSa, CmMadsReachThePortsOneOwner) {
  Node owner(fabric, "soft2");
  Node rival(fabric, "soft2");
  EXPECT_FALSE(b->hca->claim_cm());
  ASSERT_TRUE(a->hca->claim_cm() && owner.hca->claim_cm());
  EXPECT_FALSE(rival.hca->claim_cm());
  a->hca->send_mad({owner.lid()},
                   encode(MadHeader{MadClass::communication_management, 2, MadMethod::send}));
  wait(10ms);
  EXPECT_EQ(owner.hca->receive_mad().value().from.lid, a->lid());
  EXPECT_FALSE(rival.hca->receive_mad());
}

}  // namespace
}  // namespace ipoib::hca::soft
