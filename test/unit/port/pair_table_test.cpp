#include "infiniband/pair_table.hpp"

#include <gtest/gtest.h>

#include <deque>

#include "infiniband/soft/fabric.hpp"

namespace ipoib {
namespace {

class Pairs : public testing::Test {
 protected:
  // A real QP, which answers to a number of the test's choosing.
  QueuePair& make(uint32_t qpn, ibv_qp_type type = IBV_QPT_RC, InterfaceId interface = 0) {
    ibv_qp_init_attr attributes{.send_cq = cq_.get(),
                                .recv_cq = cq_.get(),
                                .srq = srq_.get(),
                                .cap = {.max_send_wr = 1, .max_send_sge = 1},
                                .qp_type = type};
    hca::Owned<ibv_qp> qp = hca_->create_qp(*domain_, attributes);
    const uint32_t real = std::exchange(qp->qp_num, qpn);
    QueuePair& pair = pairs_.emplace_back(std::move(qp), attributes.cap, interface, budget_);
    pair.verbs().qp_num = real;
    return pair;
  }

  PairTable table;

 private:
  hca::soft::Fabric fabric_{{.virtual_time = true}};
  std::unique_ptr<hca::Hca> hca_ = fabric_.open(fabric_.find({"soft0"}));
  hca::Owned<ibv_pd> domain_ = hca_->create_domain();
  hca::Owned<ibv_cq> cq_ = hca_->create_cq(*domain_, 8);
  hca::Owned<ibv_srq> srq_ = hca_->create_srq(*domain_, 8, 1);
  SendBudget budget_;
  std::deque<QueuePair> pairs_;
};

TEST_F(Pairs, CollisionsAcrossTheEndSurviveAnyRemoval) {
  constexpr uint32_t lap = 2 * PairTable::capacity;
  ASSERT_EQ(PairTable::home_of(lap), 0U);
  const std::array all{&make(lap - 1), &make(2 * lap - 1), &make(lap), &make(3 * lap - 1),
                       &make(1)};
  for (const QueuePair* removed : all) {
    for (QueuePair* pair : all) ASSERT_TRUE(table.add(*pair));
    table.remove(*removed);
    for (const QueuePair* pair : all) {
      EXPECT_EQ(table.find(uint32_t(pair->qpn())), pair == removed ? nullptr : pair);
    }
    for (const QueuePair* pair : all) table.remove(*pair);
  }
}

TEST_F(Pairs, AnInterfaceKeepsItsNewestDatagramQp) {
  QueuePair& older = make(10, IBV_QPT_UD, 7);
  QueuePair& newer = make(11, IBV_QPT_UD, 7);
  for (QueuePair* pair : {&older, &newer, &make(12, IBV_QPT_RC, 7)}) table.add(*pair);
  table.remove(older);
  EXPECT_EQ(table.datagram_pair(7), &newer);
  table.remove(newer);
  EXPECT_EQ(table.datagram_pair(7), nullptr);
}

TEST_F(Pairs, AFullTableRefusesUntilOneGoes) {
  for (uint32_t qpn = 1; qpn <= PairTable::capacity; ++qpn) ASSERT_TRUE(table.add(make(qpn)));
  QueuePair& extra = make(0xffffff);
  EXPECT_FALSE(table.add(extra));
  table.remove(extra);
  EXPECT_FALSE(table.add(extra));
  table.remove(*table.find(5));
  EXPECT_TRUE(table.add(extra));
}

}  // namespace
}  // namespace ipoib
