#include "bench/cost/fabric_side.hpp"

#include <map>

#include "base/error.hpp"

namespace ipoib::bench::cost {

FabricSide::FabricSide(Gateway& gateway, const Workload& workload, uint32_t strangers)
    : gateway_(gateway),
      workload_(workload),
      fabric_(gateway.fabric()),
      interface_(gateway.interface(Workload::infiniband_name)),
      next_stranger_(workload.shape().peers) {
  const Shape& shape = workload.shape();
  const IpPrefix own = workload.infiniband_address();
  for (uint32_t host = 0; host < shape.peers + strangers; ++host) {
    hca::soft::HostSpec spec{.connected_mode = shape.connected};
    (shape.ipv6 ? spec.ipv6 : spec.ipv4) = {workload.peer_address(host), own.length};
    (shape.ipv6 ? spec.ipv6_gateway : spec.ipv4_gateway) = own.address;
    fabric_.add_host(spec);
  }
  resolve_peers();
  const std::vector<Qpn> qpns = dynamic_cast<IpoibInterface&>(interface_).link()->qps.qpns();
  for (uint32_t peer = 0; peer < shape.peers; ++peer) {
    const hca::soft::HostStatus host = fabric_.host(peer);
    const Qpn sends_to =
        shape.connected ? connect(peer) : qpns.at(interface_.resolver().worker_of(host.address));
    peers_.push_back({host.lid, host.address.qpn, sends_to});
  }
}

NextHop FabricSide::hop_to(uint32_t peer) const {
  return interface_.next_hops().find(workload_.peer_address(peer));
}

// A few at a time, so that their answers fit the queues.
void FabricSide::resolve_peers() {
  constexpr uint32_t window = 256;
  const uint32_t peers = workload_.shape().peers;
  uint32_t known = 0;
  gateway_.await("the peers to be resolved", [&] {
    while (known < peers && hop_to(known).is_resolved()) ++known;
    for (uint32_t peer = known; peer < std::min(peers, known + window); ++peer) {
      if (!hop_to(peer).is_resolved()) interface_.resolve(workload_.peer_address(peer));
    }
    return known == peers;
  });
}

// A connection carries packets one way. Returns the gateway's end of the one that the peer opens.
Qpn FabricSide::connect(uint32_t peer) {
  const std::vector<Qpn> before = fabric_.qpns(0, IBV_QPT_RC);
  // The gateway discards it, as it is addressed to no protocol of its own.
  std::array<uint8_t, sizeof(Ipv6Header)> packet{};
  const size_t size = write_ip_header(
      packet,
      {workload_.peer_address(peer), workload_.infiniband_address().address, ip_protocol::none});
  fabric_.host_send(peer, Bytes(packet).first(size));
  gateway_.await("a connection from a peer",
                 [&] { return fabric_.host(peer).connections_opened != 0; });
  std::vector<Qpn> added;
  std::ranges::set_difference(fabric_.qpns(0, IBV_QPT_RC), before, std::back_inserter(added));
  if (added.size() != 1) throw Error("a peer's connection made {} QPs", added.size());
  return added[0];
}

bool FabricSide::is_connected_to_all() const {
  for (uint32_t peer = 0; peer < peers_.size(); ++peer) {
    if (!hop_to(peer).is_connected()) return false;
  }
  return true;
}

bool FabricSide::introduce_stranger() {
  if (next_stranger_ == fabric_.host_count()) return false;
  interface_.resolve(workload_.peer_address(next_stranger_++));
  return true;
}

void FabricSide::play(std::span<const Label> labels, bool in_a_loop) {
  const IpoibHeader header{uint16_t(ether_type_of(workload_.family()))};
  std::map<Qpn, hca::soft::Source> sources;
  for (const Label label : labels) {
    const Peer& peer = peers_[workload_.flows()[label.flow].peer];
    std::vector<uint8_t> bytes = workload_.packet(Direction::ib_to_ethernet, label);
    bytes.insert(bytes.begin(), bytes_of(header).begin(), bytes_of(header).end());
    sources[peer.sends_to].datagrams.push_back({std::move(bytes), peer.lid, peer.qpn});
  }
  for (auto& [qpn, source] : sources) {
    source.headers_only = !workload_.shape().copy_payload;
    if (!in_a_loop) source.limit = source.datagrams.size();
    fabric_.generate(0, qpn, source);
    playing_.push_back(qpn);
  }
}

void FabricSide::stop() {
  for (const Qpn qpn : std::exchange(playing_, {})) fabric_.generate(0, qpn, {});
}

void FabricSide::sample(uint32_t one_in) {
  constexpr size_t label_bytes = 128;
  fabric_.sink({{one_in, most_samples * (workload_.shape().size + label_bytes)}});
}

std::vector<Label> FabricSide::check_samples() {
  std::vector<Label> labels;
  for (const hca::soft::Sample& sample : fabric_.take_samples()) {
    const Bytes packet = Bytes(sample.bytes).subspan(sizeof(IpoibHeader));
    const Label label = workload_.check(Direction::ethernet_to_ib, packet, packet.size());
    const uint32_t peer = workload_.flows()[label.flow].peer;
    const uint16_t type = load<IpoibHeader>(sample.bytes.data()).ether_type;
    if (sample.host != peer || EtherType{type} != ether_type_of(workload_.family())) {
      throw Error("a packet for {} reached {}, with EtherType {:#06x}",
                  workload_.peer_address(peer), workload_.peer_address(sample.host), type);
    }
    labels.push_back(label);
  }
  return labels;
}

}  // namespace ipoib::bench::cost
