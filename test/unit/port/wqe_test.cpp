// The same sends go by direct queues and by the installed libmlx5, which must leave the same bytes
// in the send queue. Nothing is masked: the two runs get the same QPNs, keys and buffers.
#include <fmt/ranges.h>

#include <random>
#include <set>

#include "control/link/address_handles.hpp"
#include "device/infiniband/qp_states.hpp"
#include "infiniband/queue.hpp"
#include "libmlx5/adapters.hpp"
#include "libmlx5/mock_kernel.hpp"
#include "packets.hpp"
#include "support/pool_test.hpp"

namespace ipoib {
namespace {

constexpr uint32_t qkey = 0x1b2b3b4b;
constexpr uint16_t mtu = 4096;
constexpr unsigned send_buffers = 4 * burst_capacity;

struct Case {
  ibv_qp_type type;
  uint16_t inline_size;
};

// One WQE's blocks, with whatever an earlier WQE left behind its end.
struct Wqe {
  mlx5_wqe_ctrl_seg control() const { return load<mlx5_wqe_ctrl_seg>(bytes.data()); }
  uint32_t units() const { return be32toh(control().qpn_ds) & 0x3f; }

  ByteVector bytes;
  bool wraps = false;
};

// One QP of a port of its own, which sends seeded bursts.
class SendRig : Pinned {
 public:
  SendRig(Backend backend, Case chosen, QueueContext context, rte_mempool* send_pool)
      : send_pool_(send_pool), handles_(*hca_, backend, rcu_) {
    fabric_.serve_rings_in_steps();
    memory_.add(*context.pool);
    memory_.add(*send_pool);
    queue_.emplace(*hca_, IpoibQueue::Setup{.context = context,
                                            .addresses = handles_.table(),
                                            .memory = memory_.ranges(),
                                            .depths = {8, 128, 64, 128, 1024},
                                            .style = {backend, chosen.inline_size}});
    queue_->prepare_connections(context.pool, memory_.ranges());
    queue_->adopt_connections();
    pair_ = queue_->create_qp(0, chosen.type);
    ring_ = libmlx5::MockKernel::install().sq;
    pair_->is_datagram() ? address_peers() : connect_to_itself();
    pair_->sending = {qkey, mtu};
    queue_->add(*pair_);
  }

  ~SendRig() {
    pair_->destroy_verbs();
    queue_->reclaim(*pair_);
    EXPECT_EQ(fabric_.misuses(), std::vector<std::string>{});
  }

  // Until the 16-bit index has wrapped.
  std::vector<Wqe> run() {
    std::vector<Wqe> wqes;
    for (uint32_t position = 0; position < 0x10000 + ring_.count;) {
      PacketBurst burst = next_burst();
      const unsigned count = burst.count;
      EXPECT_EQ(queue_->send(burst), first_packets(count));
      for (unsigned i = 0; i < count; ++i) wqes.push_back(read_wqe(position));
      EXPECT_EQ(be32toh(*ring_.record), position & 0xffff);
      fabric_.advance({});
      for (rte_mbuf* packet : receive_from(*queue_)) rte_pktmbuf_free(packet);
      EXPECT_EQ(pair_->pending(), 0U);
      if (testing::Test::HasFailure()) break;
    }
    return wqes;
  }

 private:
  unsigned pick(unsigned count) { return random_() % count; }

  void address_peers() {
    const ibv_ah_attr local{
        .dlid = 0x1234, .sl = 5, .static_rate = IBV_RATE_40_GBPS, .port_num = 1};
    ibv_ah_attr global = local;
    global.is_global = 1;
    global.dlid = 0x4321;
    global.grh = {.dgid = load<ibv_gid>(pattern(16).data()),
                  .flow_label = 0xabcde,
                  .hop_limit = 7,
                  .traffic_class = 0x5a};
    local_.set(local);
    global_.set(global);
    hops_ = {NextHop::datagram(local_.index(), Qpn{0xabcdef}, mtu),
             NextHop::datagram(global_.index(), Qpn{0x123456}, mtu)};
    start_datagram_qp(*hca_, pair_->verbs(), {0, qkey});
  }

  void connect_to_itself() {
    const ibv_ah_attr address{.dlid = uint16_t(hca_->query_port().lid), .port_num = 1};
    start_receiving(*hca_, pair_->verbs(), {address, pair_->qpn(), 0, mtu});
    start_sending(*hca_, pair_->verbs(), {.retries = 7, .rnr_retries = 7});
    hops_.fill(NextHop::connection(0, pair_->qpn(), mtu));
  }

  // Plain packets, alike or not, and chains each take another way through the sender.
  PacketBurst next_burst() {
    // In order of address, since the order in which they were freed is no part of the comparison.
    std::vector<rte_mbuf*> buffers(send_buffers);
    PacketBurst burst;
    if (rte_pktmbuf_alloc_bulk(send_pool_, buffers.data(), send_buffers) != 0) std::abort();
    std::ranges::sort(buffers);
    const auto take = [&] {
      rte_mbuf* buffer = buffers.back();
      buffers.pop_back();
      append(buffer, Bytes(data_).subspan(pick(100), 20 + pick(500)), send_pool_);
      return buffer;
    };
    const bool has_chains = pick(3) == 0;
    const bool are_alike = pick(2) == 0;
    for (unsigned left = 1 + pick(burst_capacity); left > 0; --left) {
      rte_mbuf* packet = take();
      for (unsigned more = has_chains ? pick(4) : 0; more > 0; --more)
        rte_pktmbuf_chain(packet, take());
      packet->packet_type = are_alike ? uint32_t{kind_ipv4} : 1 + pick(3);
      const PacketBurst::Entry entry = PacketBurst::Entry::of(packet, 0, hops_.at(pick(2)));
      burst.add(packet->nb_segs == 1 ? as_plain(entry) : entry);
    }
    rte_pktmbuf_free_bulk(buffers.data(), buffers.size());
    return burst;
  }

  Wqe read_wqe(uint32_t& position) const {
    Wqe wqe;
    do {
      const size_t index = position++ % ring_.count;
      wqe.wraps |= index == 0 && !wqe.bytes.empty();
      wqe.bytes =
          std::move(wqe.bytes) + Bytes(&ring_.blocks[index * MLX5_SEND_WQE_BB], MLX5_SEND_WQE_BB);
    } while (wqe.bytes.size() < size_t{wqe.units()} * 16);
    return wqe;
  }

  rte_mempool* send_pool_;
  std::mt19937 random_{1};
  ByteVector data_ = pattern(1000);
  hca::soft::Fabric fabric_{{.virtual_time = true}};
  std::unique_ptr<hca::Hca> hca_ = libmlx5::Adapters(fabric_).open(fabric_.find({"soft0"}));
  RegisteredMemory memory_{*hca_};
  Rcu rcu_{0};
  AddressHandles handles_;
  AddressHandles::Slot local_{handles_};
  AddressHandles::Slot global_{handles_};
  std::optional<RdmaQueue> queue_;
  std::unique_ptr<QueuePair> pair_;
  hca::SqRing ring_;
  std::array<NextHop, 2> hops_;
};

// So that equal runs cannot both have missed a shape.
void expect_every_shape(const std::vector<Wqe>& wqes, Case chosen) {
  const bool is_datagram = chosen.type == IBV_QPT_UD;
  const size_t header_units = is_datagram ? 4 : 1;
  std::set<std::string> seen;
  for (const Wqe& wqe : wqes) {
    if ((load<Be32>(&wqe.bytes[header_units * 16]) & MLX5_INLINE_SEG) != 0) {
      seen.insert(wqe.wraps ? "inline across the wrap" : "inline");
    } else {
      seen.insert(wqe.units() == header_units + 1 ? "pointer" : "chain");
    }
    if (wqe.wraps) seen.insert("across the wrap");
    seen.insert(wqe.control().fm_ce_se == MLX5_WQE_CTRL_CQ_UPDATE ? "signalled" : "unsignalled");
    if (is_datagram) seen.insert(load<mlx5_wqe_av>(&wqe.bytes[16]).grh_gid_fl != 0 ? "GRH" : "LID");
  }
  std::set<std::string> wanted{"pointer", "chain", "across the wrap", "signalled", "unsignalled"};
  if (is_datagram) wanted.insert({"GRH", "LID"});
  if (chosen.inline_size != 0) wanted.insert({"inline", "inline across the wrap"});
  // Datagrams without inline data all take two blocks, which the ring's end cannot part.
  if (is_datagram && chosen.inline_size == 0) wanted.erase("across the wrap");
  EXPECT_EQ(seen, wanted);
}

class Wqes : public PoolTest, public testing::WithParamInterface<Case> {};

TEST_P(Wqes, EqualThoseOfLibmlx5) {
  const Pool send_pool = create_pool(send_buffers, standard_buffer_bytes, SOCKET_ID_ANY, 0);
  const auto run = [&](Backend backend) {
    return SendRig(backend, GetParam(), context(), send_pool.get()).run();
  };
  const std::vector<Wqe> theirs = run(Backend::verbs);
  const std::vector<Wqe> ours = run(Backend::direct);
  expect_every_shape(theirs, GetParam());
  for (size_t i = 0; i < std::min(ours.size(), theirs.size()); ++i) {
    ASSERT_TRUE(ours[i].bytes == theirs[i].bytes)
        << fmt::format("WQE {}\nours:    {:02x}\nlibmlx5: {:02x}", i, fmt::join(ours[i].bytes, ""),
                       fmt::join(theirs[i].bytes, ""));
  }
  EXPECT_EQ(ours.size(), theirs.size());
}

INSTANTIATE_TEST_SUITE_P(Mlx5, Wqes,
                         testing::Values(Case{IBV_QPT_UD, 0}, Case{IBV_QPT_UD, 440},
                                         Case{IBV_QPT_RC, 0}, Case{IBV_QPT_RC, 220}),
                         [](const auto& test) {
                           return fmt::format("{}Inline{}",
                                              test.param.type == IBV_QPT_UD ? "Ud" : "Rc",
                                              test.param.inline_size);
                         });

}  // namespace
}  // namespace ipoib
