#include "rig.hpp"

#include <algorithm>

#include "protocol/wire/icmp.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib::hca::soft {
namespace {

Options in_virtual_time(Options options) {
  options.virtual_time = true;
  return options;
}

std::vector<ibv_wc> poll_all(ibv_cq& cq, uint32_t most) {
  std::vector<ibv_wc> completions(most);
  completions.resize(ibv_poll_cq(&cq, int(most), completions.data()));
  return completions;
}

Frame written(EtherType type, size_t room, const auto& packet) {
  Frame bytes(room);
  bytes.resize(packet.write(bytes));
  return frame_of(type, bytes);
}

}  // namespace

IpAddress ip(std::string_view text) { return IpAddress::parse(text).value(); }

Frame frame_of(EtherType type, Bytes payload) {
  Frame frame(sizeof(IpoibHeader) + payload.size());
  store(frame.data(), IpoibHeader{uint16_t(type), 0});
  std::ranges::copy(payload, frame.begin() + sizeof(IpoibHeader));
  return frame;
}

Frame frame_of(const ArpPacket& arp) {
  return written(EtherType::arp, ArpPacket::largest_size, arp);
}
Frame frame_of(const NdPacket& nd) { return written(EtherType::ipv6, NdPacket::largest_size, nd); }

Frame ping(const IpAddress& from, const IpAddress& to, size_t data_bytes) {
  const Frame data(data_bytes, 0x5a);
  return written(ether_type_of(to.family()), data_bytes + 48,
                 Echo{.source = from, .destination = to, .data = data});
}

HostSpec host_spec(uint32_t n) {
  return {.ipv4 = IpPrefix{ip("192.0.2.0").plus(n), 24},
          .ipv6 = IpPrefix{ip("2001:db8::").plus(n), 64},
          .ipv4_gateway = ip("192.0.2.1"),
          .ipv6_gateway = ip("2001:db8::1")};
}

Node::Node(FaultyFabric& on, const std::string& device, const Shape& chosen)
    : fabric(on),
      shape(chosen),
      memory(size_t{shape.receive_depth + 4} * test_buffer_bytes),
      hca(fabric.open(fabric.find({device}))),
      mr(hca->register_memory(memory.data(), memory.size())),
      domain(hca->create_domain()),
      send_cq(hca->create_cq(*domain, shape.cq_depth)),
      receive_cq(hca->create_cq(*domain, shape.cq_depth)),
      srq(hca->create_srq(*domain, shape.receive_depth, shape.segments)),
      qp(create_qp(IBV_QPT_UD)) {
  start(*qp);
  for (uint32_t index = 0; index < shape.receive_depth; ++index) post_receive(index);
}

Node::~Node() {
  for (const McMemberRecord& group : attached) hca->detach(*qp, group.mgid, group.mlid);
}

Owned<ibv_qp> Node::create_qp(ibv_qp_type type, bool with_srq) {
  ibv_qp_init_attr attributes{.send_cq = send_cq.get(),
                              .recv_cq = receive_cq.get(),
                              .srq = with_srq ? srq.get() : nullptr,
                              .cap = {shape.send_depth, 4, shape.segments, 1, 64},
                              .qp_type = type};
  return hca->create_qp(*domain, attributes);
}

void Node::start(ibv_qp& ud, uint16_t pkey_index) {
  hca->modify_qp(
      ud, {.qp_state = IBV_QPS_INIT, .qkey = test_qkey, .pkey_index = pkey_index, .port_num = 1},
      IBV_QP_STATE | IBV_QP_QKEY | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
  set_state(ud, IBV_QPS_RTR);
  hca->modify_qp(ud, {.qp_state = IBV_QPS_RTS}, IBV_QP_STATE | IBV_QP_SQ_PSN);
}

void Node::set_state(ibv_qp& any, ibv_qp_state state) {
  hca->modify_qp(any, {.qp_state = state}, IBV_QP_STATE);
}

void Node::connect(ibv_qp& rc, Lid lid, Qpn peer, uint32_t receive_psn, ibv_mtu mtu) {
  hca->modify_qp(rc, {.qp_state = IBV_QPS_INIT, .port_num = 1},
                 IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | IBV_QP_PORT);
  hca->modify_qp(rc,
                 {.qp_state = IBV_QPS_RTR,
                  .path_mtu = mtu,
                  .rq_psn = receive_psn,
                  .dest_qp_num = uint32_t(peer),
                  .ah_attr = {.dlid = uint16_t(lid), .port_num = 1}},
                 IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                     IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
}

// It gives up on a silent peer after 67 ms.
void Node::start_sending(ibv_qp& rc, uint32_t psn, uint8_t rnr_retries) {
  hca->modify_qp(rc,
                 {.qp_state = IBV_QPS_RTS, .sq_psn = psn, .timeout = 14, .rnr_retry = rnr_retries},
                 IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                     IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
}

ibv_ah& Node::ah_to(Lid lid, std::optional<Gid> gid) {
  ibv_ah_attr attributes{.dlid = uint16_t(lid), .is_global = gid.has_value(), .port_num = 1};
  if (gid) store(&attributes.grh.dgid, *gid);
  return *ahs.emplace_back(hca->create_ah(attributes));
}

ibv_sge Node::buffer(uint64_t index, uint32_t length) {
  return {reinterpret_cast<uintptr_t>(&memory[index * test_buffer_bytes]), length, mr->lkey};
}

int Node::post_receive(uint64_t index, uint32_t length) {
  ibv_sge segment = buffer(index, length);
  ibv_recv_wr receive{.wr_id = index, .sg_list = &segment, .num_sge = 1};
  ibv_recv_wr* refused = nullptr;
  return ibv_post_srq_recv(srq.get(), &receive, &refused);
}

ibv_send_wr Node::request(const Frame& frame, ibv_ah* ah, Qpn to) {
  std::ranges::copy(frame, &memory[size_t{shape.receive_depth} * test_buffer_bytes]);
  send_segment = buffer(shape.receive_depth, uint32_t(frame.size()));
  ibv_send_wr send{.sg_list = &send_segment,
                   .num_sge = 1,
                   .opcode = IBV_WR_SEND,
                   .send_flags = IBV_SEND_SIGNALED};
  send.wr.ud = {ah, uint32_t(to), test_qkey};
  return send;
}

ibv_send_wr Node::request(const Frame& frame, Node& to) {
  return request(frame, &ah_to(to.lid()), to.qpn());
}

int Node::post(ibv_send_wr send, ibv_qp* on) {
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(on == nullptr ? qp.get() : on, &send, &refused);
}

ibv_wc_status Node::send(const ibv_send_wr& send, ibv_qp* on) {
  EXPECT_EQ(post(send, on), 0);
  return sent().at(0).status;
}

ibv_wc_status Node::send_to_host(HostIndex host, const Frame& frame) {
  const HostStatus status = fabric.host(host);
  return send(request(frame, &ah_to(status.lid), status.address.qpn));
}

ibv_wc_status Node::multicast(const McMemberRecord& group, const Frame& frame) {
  return send(request(frame, &ah_to(group.mlid, group.mgid), multicast_qpn));
}

std::vector<ibv_wc> Node::sent() { return poll_all(*send_cq, shape.cq_depth); }

std::vector<Arrival> Node::receive(uint32_t headroom) {
  std::vector<Arrival> arrivals;
  for (const ibv_wc& wc : poll_all(*receive_cq, shape.cq_depth)) {
    const uint8_t* start = &memory[wc.wr_id * test_buffer_bytes];
    arrivals.push_back({wc});
    if (wc.status == IBV_WC_SUCCESS) {
      arrivals.back() = {wc, {start, start + headroom}, {start + headroom, start + wc.byte_len}};
    }
    post_receive(wc.wr_id);
  }
  return arrivals;
}

Events Node::events() {
  Events types;
  while (const auto event = hca->next_event()) types.push_back(event->type);
  return types;
}

void Node::tell_sa(MadMethod method, uint64_t mask, const SaRecord& record) {
  hca->send_mad({hca->query_port().sm_lid},
                encode(SaMessage{method, MadStatus::ok, ++transaction, mask, record}));
}

std::vector<SaMessage> Node::sa_mail() {
  fabric.advance({});
  std::vector<SaMessage> messages;
  while (const auto mad = hca->receive_mad()) messages.push_back(decode_sa(mad->bytes).value());
  return messages;
}

SaMessage Node::ask(MadMethod method, uint64_t mask, const SaRecord& record) {
  tell_sa(method, mask, record);
  const auto answers = sa_mail();
  if (answers.size() != 1) throw Error("{} answers from the SA", answers.size());
  EXPECT_EQ(uint32_t(answers[0].transaction), transaction);
  return answers[0];
}

McMemberRecord Node::member(const Gid& mgid, uint8_t state) {
  return {.mgid = mgid,
          .port_gid = gid(),
          .qkey = test_qkey,
          .mtu = {4},
          .pkey = default_pkey.as_full_member(),
          .rate = {3},
          .join_state = state};
}

SaMessage Node::ask_path(const Gid& to, Pkey pkey) {
  return ask(MadMethod::get, path_mask::query, PathRecord{.dgid = to, .sgid = gid(), .pkey = pkey});
}

McMemberRecord Node::listen(const Gid& mgid) {
  const auto group =
      std::get<McMemberRecord>(ask(MadMethod::set, member_mask::create, member(mgid)).record);
  hca->attach(*qp, mgid, group.mlid);
  return attached.emplace_back(group);
}

SoftTest::SoftTest(Options options) : fabric(in_virtual_time(std::move(options))) {}

SoftTest::~SoftTest() {
  a.reset();
  b.reset();
  EXPECT_EQ(fabric.misuse_count(), expected_misuses) << testing::PrintToString(fabric.misuses());
}

void SoftTest::wait(Duration time) {
  for (const Instant end = now + time; now < end;) fabric.advance(now += 10ms);
}

void SoftTest::expect_misuse(std::string_view words) {
  ASSERT_EQ(fabric.misuse_count(), ++expected_misuses) << testing::PrintToString(fabric.misuses());
  EXPECT_NE(fabric.misuses().back().find(words), std::string::npos) << fabric.misuses().back();
}

}  // namespace ipoib::hca::soft
