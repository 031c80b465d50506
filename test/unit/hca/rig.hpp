#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "infiniband/soft/faults.hpp"
#include "protocol/wire/arp.hpp"
#include "protocol/wire/nd.hpp"
#include "protocol/wire/sa.hpp"

namespace ipoib::hca::soft {

using Frame = std::vector<uint8_t>;

inline constexpr uint32_t test_qkey = PartitionSpec{}.qkey;
inline constexpr uint32_t test_buffer_bytes = 4096 + grh_size;

IpAddress ip(std::string_view text);
Frame frame_of(EtherType type, Bytes payload);
Frame frame_of(const ArpPacket& arp);
Frame frame_of(const NdPacket& nd);
Frame ping(const IpAddress& from, const IpAddress& to, size_t data_bytes = 8);
// 192.0.2.n and 2001:db8::n, behind the gateway at 1.
HostSpec host_spec(uint32_t n);

struct Shape {
  uint32_t send_depth = 8;
  uint32_t receive_depth = 8;
  uint32_t cq_depth = 64;
  uint32_t segments = 2;
};

struct Arrival {
  ibv_wc wc{};
  Frame headroom;
  Frame frame;

  Bytes payload() const { return Bytes(frame).subspan(sizeof(IpoibHeader)); }
};

// A port's user, with a UD QP in RTS and a full SRQ.
struct Node {
  Node(FaultyFabric& on, const std::string& device, const Shape& chosen = {});

  Owned<ibv_qp> create_qp(ibv_qp_type type, bool with_srq = true);
  void start(ibv_qp& ud, uint16_t pkey_index = 0);
  void set_state(ibv_qp& any, ibv_qp_state state);
  void connect(ibv_qp& rc, Lid lid, Qpn peer, uint32_t receive_psn, ibv_mtu mtu = IBV_MTU_4096);
  void start_sending(ibv_qp& rc, uint32_t psn, uint8_t rnr_retries = 0);
  ibv_ah& ah_to(Lid lid, std::optional<Gid> gid = {});

  ibv_sge buffer(uint64_t index, uint32_t length = test_buffer_bytes);
  int post_receive(uint64_t index, uint32_t length = test_buffer_bytes);
  // A signalled send of `frame`, to change before post(). It lasts until the next call.
  ibv_send_wr request(const Frame& frame, ibv_ah* ah = nullptr, Qpn to = {});
  ibv_send_wr request(const Frame& frame, Node& to);
  int post(ibv_send_wr send, ibv_qp* on = nullptr);
  // Posts, and gives the status of the completion.
  ibv_wc_status send(const ibv_send_wr& send, ibv_qp* on = nullptr);
  ibv_wc_status send_to_host(HostIndex host, const Frame& frame);
  ibv_wc_status multicast(const McMemberRecord& group, const Frame& frame);
  std::vector<ibv_wc> sent();
  // Posts the buffers again.
  std::vector<Arrival> receive(uint32_t headroom = grh_size);
  std::vector<ibv_event_type> events();

  void tell_sa(MadMethod method, uint64_t mask, const SaRecord& record);
  std::vector<SaMessage> sa_mail();
  // Throws if there is not exactly one answer.
  SaMessage ask(MadMethod method, uint64_t mask, const SaRecord& record);
  McMemberRecord member(const Gid& mgid, uint8_t state = join_state::full);
  SaMessage ask_path(const Gid& to, Pkey pkey = default_pkey);
  // Joins and attaches.
  McMemberRecord listen(const Gid& mgid);

  Lid lid() { return hca->query_port().lid; }
  Gid gid() { return hca->query_port().gid; }
  Qpn qpn() const { return Qpn{qp->qp_num}; }
  IpoibAddress address() { return {0, qpn(), gid()}; }
  ~Node();

  FaultyFabric& fabric;
  Shape shape;
  Frame memory;
  std::unique_ptr<Hca> hca;
  Owned<ibv_mr> mr;
  Owned<ibv_pd> domain;
  Owned<ibv_cq> send_cq;
  Owned<ibv_cq> receive_cq;
  Owned<ibv_srq> srq;
  std::vector<Owned<ibv_ah>> ahs;
  Owned<ibv_qp> qp;
  std::vector<McMemberRecord> attached;
  ibv_sge send_segment{};
  uint64_t transaction = 0;
};

// Fails a test that leaves a misuse which it has not expected.
class SoftTest : public testing::Test {
 protected:
  explicit SoftTest(Options options = {});
  ~SoftTest() override;

  void wait(Duration time);
  void expect_misuse(std::string_view words);

  FaultyFabric fabric;
  Instant now{};
  size_t expected_misuses = 0;
  std::optional<Node> a{std::in_place, fabric, "soft0"};
  std::optional<Node> b{std::in_place, fabric, "soft1"};
  const Frame hello{1, 2, 3, 4, 5};
  const Gid broadcast = broadcast_mgid(default_pkey);
};

using Events = std::vector<ibv_event_type>;

}  // namespace ipoib::hca::soft
