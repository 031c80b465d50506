#include "cm_node.hpp"

namespace ipoib::fabric::test {

void CmWire::send(Lid from, Lid to, const Mad& mad) {
  const Packet packet{from, to, decode_cm(mad).value()};
  log.push_back(packet);
  if (random.next() % 100 < loss_percent || (drop && drop(packet.message))) return;
  do {
    in_flight.emplace(now + random.between({}, longest_delay), packet);
  } while (random.next() % 100 < duplicate_percent);
}

void CmWire::run(Duration span) {
  for (const Instant end = now + span; now < end;) {
    now += 10ms;
    while (!in_flight.empty() && in_flight.begin()->first <= now) {
      const Packet packet = in_flight.extract(in_flight.begin()).mapped();
      if (!nodes.contains(packet.to)) continue;
      nodes.at(packet.to)->cm.on_mad({.lid = packet.from, .pkey = {0xffff}}, encode(packet.message),
                                     now);
    }
    for (const auto& [lid, node] : nodes) node->cm.advance(now);
  }
}

CmNode::CmNode(CmWire& wire, uint16_t number, uint64_t seed, ConnectionLimits limits)
    : lid{number},
      cm([this](const CmAddress& to, const Mad& mad) { nic_.send(lid, to.lid, mad); },
         seed << 16 | number, limits),
      interface(cm.add_interface(*this, default_pkey, {ud_qpn, second_ud_qpn})),
      nic_(wire) {
  wire.nodes[lid] = this;
  cm.set_port(CmPort{Guid(number), address().gid, lid}, wire.now);
}

bool CmNode::reaches(const CmNode& other) const {
  if (!sending.contains(other.address())) return false;
  const Qp& ours = qps.at(sending.at(other.address()));
  return std::ranges::any_of(other.qps, [&](const auto& entry) {
    const Qp& theirs = entry.second;
    return theirs.qpn == ours.parameters->remote_qpn && theirs.parameters &&
           theirs.parameters->remote_qpn == ours.qpn && theirs.parameters->remote_lid == lid &&
           theirs.parameters->receive_psn == ours.parameters->send_psn &&
           theirs.parameters->mtu_code == ours.parameters->mtu_code;
  });
}

std::optional<Qpn> CmNode::create_qp(CommId id, Direction direction, const Peer& /*peer*/,
                                     Qpn local_ud_qpn) {
  if (!can_create) return std::nullopt;
  EXPECT_TRUE(qps.emplace(id, Qp{Qpn{next_qpn_++}, direction, local_ud_qpn}).second);
  return qps.at(id).qpn;
}

bool CmNode::make_ready_to_receive(CommId id, const QpParameters& parameters) {
  EXPECT_FALSE(std::exchange(qps.at(id).parameters, parameters));
  return can_modify;
}

bool CmNode::make_ready_to_send(CommId id, const QpParameters& /*parameters*/) {
  Qp& qp = qps.at(id);
  EXPECT_TRUE(qp.direction == Direction::outgoing && qp.parameters && !qp.sending);
  qp.sending = true;
  return true;
}

void CmNode::stop_sending(CommId id, const Peer& peer) {
  EXPECT_TRUE(std::exchange(qps.at(id).sending, false));
  sending.erase(peer);
}

void CmNode::destroy_qp(CommId id) {
  EXPECT_FALSE(qps.at(id).sending);
  qps.erase(id);
}

const PathRecord* CmNode::path_to(const Gid& gid) {
  path_ = {.dgid = gid,
           .dlid = Lid(gid.guid()),
           .slid = lid,
           .mtu = {path_mtu_code},
           .packet_life = {18}};
  return &path_;
}

void CmNode::connection_established(CommId id, const Peer& peer, uint32_t largest,
                                    Instant /*now*/) {
  EXPECT_TRUE(qps.at(id).sending);
  EXPECT_TRUE(sending.emplace(peer, id).second);
  largest_message = largest;
}

void CmNode::connection_failed(const Peer& /*peer*/, std::string_view cause, Instant /*now*/) {
  failures.emplace_back(cause);
}

void CmNode::connection_closed(const Peer& peer, std::string_view cause, Instant /*now*/) {
  EXPECT_FALSE(sending.contains(peer));
  closures.emplace_back(cause);
  if (on_closed) on_closed(peer);
}

}  // namespace ipoib::fabric::test
