#include "protocol/wire/cm.hpp"
#include "rig.hpp"

namespace ipoib::hca::soft {
namespace {

class ConnectedHost : public SoftTest {
 protected:
  ConnectedHost() { a->hca->claim_cm(); }

  static HostSpec spec() {
    HostSpec connected = host_spec(2);
    connected.connected_mode = true;
    connected.receive_size = 8000;
    return connected;
  }
  std::vector<CmMessage> mail(Duration time = 10ms) {
    wait(time);
    std::vector<CmMessage> messages;
    while (const auto mad = a->hca->receive_mad())
      messages.push_back(decode_cm(mad->bytes).value());
    return messages;
  }
  std::vector<CmMessage> tell(const CmMessage& message) {
    a->hca->send_mad({fabric.host(host).lid}, encode(message));
    return mail();
  }
  std::vector<CmMessage> request(CommId id, uint64_t prefix = linux_service_prefix) {
    const IpoibAddress address = fabric.host(host).address;
    return tell({.sender_id = id,
                 .body = CmRequest{.service_id = prefix | uint32_t(address.qpn),
                                   .ca_guid = a->gid().guid(),
                                   .qpn = Qpn{rc->qp_num},
                                   .pkey = default_pkey,
                                   .mtu_code = 5,
                                   .path = {.local_lid = a->lid(), .remote_gid = address.gid}}});
  }
  static RejectReason reason(const CmMessage& message) {
    return std::get<CmReject>(message.body).reason;
  }
  void open() {
    const CmMessage message = request(ours).at(0);
    const auto& reply = std::get<CmReply>(message.body);
    a->connect(*rc, fabric.host(host).lid, reply.qpn, 0);
    a->start_sending(*rc, reply.starting_psn);
    tell({0, ours, message.sender_id, CmReady{}});
  }
  void host_sends() { fabric.host_send(host, Bytes(outward).subspan(sizeof(IpoibHeader))); }
  // Returns the host's REQ.
  CmMessage draw_a_request() {
    a->send_to_host(host, frame_of(ArpPacket{.sender_link = IpoibAddress{0x80, a->qpn(), a->gid()},
                                             .sender_ip = ip("192.0.2.1"),
                                             .target_ip = ip("192.0.2.2")}));
    wait(10ms);
    a->receive();
    host_sends();
    return mail().at(0);
  }
  std::vector<CmMessage> accept(const CmMessage& message) {
    a->connect(*rc, fabric.host(host).lid, std::get<CmRequest>(message.body).qpn, 77);
    return tell({0, ours, message.sender_id, CmReply{Qpn{rc->qp_num}, 77}, {a->qpn(), 4096}});
  }

  const HostIndex host = fabric.add_host(spec());
  const CommId ours{5};
  const Frame outward = ping(ip("192.0.2.2"), ip("198.51.100.7"), 3000);
  Owned<ibv_qp> rc = a->create_qp(IBV_QPT_RC);
};

TEST_F(ConnectedHost, AcceptsMessagesUpToItsReceiveSize) {
  open();
  size_t length = 0;
  fabric.observe_hosts(
      [&](const HostPacket& in) { length = in.over_connection ? in.ip.size() : 0; });
  a->send(a->request(ping(ip("192.0.2.1"), ip("192.0.2.2"), 7000)), rc.get());
  wait(10ms);
  EXPECT_EQ(length, 7028);
  EXPECT_EQ(fabric.host(host).connections_accepted, 1);
  EXPECT_EQ(a->send(a->request(Frame(8001)), rc.get()), IBV_WC_REM_INV_REQ_ERR);
  expect_misuse("receive size");
}

TEST_F(ConnectedHost, RepeatsItsReplyAndRejectsAsLinuxDoes) {
  EXPECT_EQ(reason(request(ours, rfc_service_prefix).at(0)), RejectReason::invalid_service_id);
  fabric.set_host_refuses_connections(host, true);
  EXPECT_EQ(reason(request(ours).at(0)), RejectReason::consumer);
  fabric.set_host_refuses_connections(host, false);
  const auto reply = request(ours);
  EXPECT_EQ(request(ours), reply);
  EXPECT_EQ(mail(7s), reply);
  const auto stale = request(CommId{6});
  EXPECT_TRUE(std::holds_alternative<CmDisconnect>(stale.at(0).body));
  EXPECT_EQ(reason(stale.at(1)), RejectReason::stale_connection);
}

TEST_F(ConnectedHost, ForgetsItsConnectionsOnARebootWithoutAWord) {
  open();
  fabric.change_host_qpn(host);
  a->post(a->request(hello), rc.get());
  EXPECT_TRUE(mail(100ms).empty());
  EXPECT_EQ(a->sent().at(0).status, IBV_WC_RETRY_EXC_ERR);
}

TEST_F(ConnectedHost, OpensAOneWayConnectionToAFlaggedGateway) {
  const CmMessage message = draw_a_request();
  EXPECT_EQ(service_qpn(std::get<CmRequest>(message.body).service_id), a->qpn());
  EXPECT_TRUE(std::holds_alternative<CmReady>(accept(message).at(0).body));
  EXPECT_EQ(a->receive(0).at(0).frame, outward);
  a->start_sending(*rc, 0);
  EXPECT_NE(a->send(a->request(hello), rc.get()), IBV_WC_SUCCESS);
  expect_misuse("opened");
}

TEST_F(ConnectedHost, AsksAgainAfterARejectionInsteadOfFallingBack) {
  tell({0, ours, draw_a_request().sender_id, CmReject{}});
  host_sends();
  EXPECT_TRUE(std::holds_alternative<CmRequest>(mail().at(0).body));
  EXPECT_TRUE(a->receive().empty());
  EXPECT_EQ(fabric.lost(Loss::no_connection), 1);
}

TEST_F(ConnectedHost, GoesOnSendingForAWhileAfterADisconnect) {
  const CmMessage message = draw_a_request();
  accept(message);
  const Qpn its = std::get<CmRequest>(message.body).qpn;
  EXPECT_TRUE(tell({0, ours, message.sender_id, CmDisconnect{Qpn{1}}}).empty());
  EXPECT_EQ(tell({0, ours, message.sender_id, CmDisconnect{its}}).size(), 1);
  host_sends();
  EXPECT_EQ(a->receive(0).size(), 2);
  wait(2s);
  host_sends();
  EXPECT_TRUE(std::holds_alternative<CmRequest>(mail().at(0).body));
}

TEST_F(ConnectedHost, ClosesWhenIdle) {
  accept(draw_a_request());
  EXPECT_TRUE(mail(59s).empty());
  EXPECT_EQ(fabric.host(host).connections_opened, 1);
  EXPECT_TRUE(std::holds_alternative<CmDisconnect>(mail(2s).at(0).body));
}

TEST_F(ConnectedHost, ClosesWhenTold) {
  open();
  fabric.host_disconnect(host);
  EXPECT_EQ(std::get<CmDisconnect>(mail().at(0).body).receiver_qpn, Qpn{rc->qp_num});
}

}  // namespace
}  // namespace ipoib::hca::soft
