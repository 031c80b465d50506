// Two workers and a stand-in for Linux, in virtual time. test/daemon/firewall.sh has the real one.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

#include "datapath/forwarder.hpp"
#include "protocol/wire/protocols.hpp"
#include "support/pool_test.hpp"
#include "unit/datapath/random_packets.hpp"

namespace ipoib::flows::leasing {

using Packet = std::vector<uint8_t>;

inline constexpr InterfaceId inside = 0;
inline constexpr InterfaceId outside = 1;
inline constexpr InterfaceId tenant = 2;  // with the addresses of `inside`
inline constexpr uint16_t link_mtu = 1500;

struct Fields {
  Tuple tuple;
  uint32_t number = 0;
  uint8_t flags = TcpHeader::ack;
  uint16_t size = 100;
  uint8_t ttl = 64;
  uint8_t traffic_class = 0;
  bool has_checksum = true;
};

// With its checksums summed afresh.
inline Packet build(const Fields& fields) {
  const Tuple& tuple = fields.tuple;
  Packet packet(fields.size);
  const auto length = uint16_t(packet.size() - ip_header_size(tuple.source.family()));
  write_ip_header(packet, {tuple.source, tuple.destination, tuple.protocol, fields.ttl, length,
                           fields.traffic_class});
  const MutableBytes segment = MutableBytes(packet).last(length);
  const bool is_udp = tuple.protocol == ip_protocol::udp;
  if (is_udp) {
    store(segment.data(), UdpHeader{tuple.source_port, tuple.destination_port, length, 0});
  } else {
    store(segment.data(), TcpHeader{tuple.source_port, tuple.destination_port, fields.number, 0,
                                    5 << 4, fields.flags, 0, 0, 0});
  }
  store(segment.last(4).data(), fields.number);
  const Be16 sum = pseudo_header_sum(tuple.source, tuple.destination, tuple.protocol, length)
                       .add(segment)
                       .finish();
  if (fields.has_checksum) {
    store(&segment[is_udp ? offsetof(UdpHeader, checksum) : offsetof(TcpHeader, checksum)],
          is_udp && sum == 0 ? Be16(0xffff) : sum);
  }
  return packet;
}

// With the same payload, and `offset` in units of 8 bytes. More follow.
inline Packet as_fragment(Packet packet, uint16_t offset) {
  if (family_of(packet) == Family::ipv4) {
    auto header = load<Ipv4Header>(packet.data());
    header.fragment = Ipv4Header::more_fragments | offset;
    header.checksum = 0;
    header.checksum = Checksum().add(bytes_of(header)).finish();
    store(packet.data(), header);
    return packet;
  }
  auto header = load<Ipv6Header>(packet.data());
  const std::array<uint8_t, 8> extension{header.next_header, 0, uint8_t(offset >> 5),
                                         uint8_t(offset << 3 | 1)};
  header.next_header = ip_protocol::fragment;
  header.payload_length = header.payload_length + extension.size();
  store(packet.data(), header);
  packet.insert(packet.begin() + sizeof header, extension.begin(), extension.end());
  return packet;
}

inline Fields fields_of(const Packet& packet) {
  const Tuple tuple = *tuple_of(packet);
  const Bytes segment = Bytes(packet).subspan(ip_header_size(tuple.source.family()));
  const bool is_udp = tuple.protocol == ip_protocol::udp;
  return {tuple,
          load<uint32_t>(segment.last(4).data()),
          segment[offsetof(TcpHeader, flags)],
          uint16_t(packet.size()),
          hop_limit_of(packet),
          uint8_t(load<Be16>(packet.data()) >> (tuple.source.is_v4() ? 0 : 4)),
          !is_udp || load<UdpHeader>(segment.data()).checksum != 0};
}

struct Frame {
  InterfaceId interface;
  Packet packet;
  MacAddress source;
};

class FrameSink final : public MbufQueue {
 public:
  unsigned receive(rte_mbuf** /*packets*/) noexcept override { return 0; }
  unsigned send(InterfaceId interface, Burst packets, const NextHop* /*hops*/) noexcept override {
    for (rte_mbuf* packet : packets) {
      const Bytes bytes = first_segment(packet);
      frames.push_back(
          {interface, {bytes.begin(), bytes.end()}, load<MacAddress>(source_mac_of(packet))});
      rte_pktmbuf_free(packet);
    }
    return packets.size();
  }

  std::deque<Frame> frames;
};

class Leasing : public PoolTest, public testing::WithParamInterface<Family> {
 protected:
  static constexpr uint32_t capacity = 20'000;

  struct Core {
    Core(const Tables& tables, unsigned index, std::span<const HandoffRing> handoffs, Drops& drops)
        : egress(index, handoffs, drops), forwarder(tables, egress, rings, drops) {}

    PuntRings rings;
    Egress egress;
    Forwarder forwarder;
  };

  Leasing() {
    tables.now = Instant(1h);
    plan.firewalls.fill({.applies = true, .uses_conntrack = true});
    tables.detour_plan = &plan;
    leases = std::make_unique<LeaseStore>(tables, counters, LeaseStore::Bells{[](size_t) {}, [] {}},
                                          capacity);
    leases->terms = &terms;
    tables.leases = leases.get();
    routes.of(GetParam()).set({address(1, 0), subnet_length()}, {FibEntry::Kind::on_link, outside});
    routes.of(GetParam()).set(IpPrefix::host(address(1, 1)), FibEntry::Kind::local);
    server = add_neighbour(outside, address(1, 2));
    for (HandoffRing& ring : handoffs) ring = create_handoff_ring(SOCKET_ID_ANY);
    for (unsigned index = 0; index < cores.size(); ++index) {
      cores[index] = std::make_unique<Core>(tables, index, handoffs, drops);
      cores[index]->forwarder.set_pool(pool());
      for (const InterfaceId id : {inside, outside, tenant}) {
        cores[index]->forwarder.set_view(id, view());
        cores[index]->egress.set_outlet(link_exit(id), {&wire, uint16_t(index)});
        cores[index]->egress.set_outlet(host_exit(id), {&up, uint16_t(index)});
      }
    }
  }

  static IpAddress address(uint8_t network, uint8_t host) {
    return address_in(GetParam(), network, host);
  }
  static uint8_t subnet_length() { return GetParam() == Family::ipv4 ? 24 : 64; }
  static Tuple flow(uint8_t protocol = ip_protocol::udp, uint16_t port = 2000) {
    return {address(0, 2), address(1, 2), port, 80, protocol};
  }
  InterfaceView view() const { return {.routes = &routes, .mtu = link_mtu, .has_host = true}; }
  uint32_t add_neighbour(InterfaceId id, const IpAddress& ip) {
    const uint32_t index = *tables.neighbours.insert(id, ip);
    tables.neighbours[index].hop = NextHop::ethernet({2, 0, 0, 0, id, 2}, link_mtu);
    return index;
  }

  // It masquerades, with a port that tells the interfaces apart.
  static Fields masqueraded(Fields fields, InterfaceId in = inside) {
    fields.tuple.source = address(1, 1);
    fields.tuple.source_port += 1 + in;
    --fields.ttl;
    return fields;
  }

  rte_mbuf* mbuf_of(const Packet& bytes, InterfaceId in) const {
    rte_mbuf* const packet = make_packet(bytes, pool());
    packet->port = in;
    packet->packet_type = GetParam() == Family::ipv4 ? kind_ipv4 : kind_ipv6;
    return packet;
  }
  void end_turn(size_t core) {
    cores[core]->egress.flush();
    while (cores[core]->forwarder.advance_leases()) {
    }
  }
  // One burst, for the first worker.
  void send(const std::vector<Fields>& packets, InterfaceId in = inside) {
    std::vector<Packet> built(packets.size());
    std::ranges::transform(packets, built.begin(), build);
    send_bytes(built, in);
  }
  void send_bytes(const std::vector<Packet>& packets, InterfaceId in = inside) {
    PacketBurst burst;
    for (const Packet& packet : packets)
      burst.add(PacketBurst::Entry::of(mbuf_of(packet, in), 0, {}));
    cores[0]->forwarder.from_link(burst);
    end_turn(0);
  }
  // What Linux passes comes down to the second.
  void run_linux(size_t most = SIZE_MAX) {
    for (; most > 0 && !up.frames.empty(); --most, up.frames.pop_front()) {
      const Frame& frame = up.frames.front();
      ++seen_by_linux;
      const std::optional<Fields> passed = ruleset(fields_of(frame.packet), frame.interface);
      if (!passed) continue;
      rte_mbuf* const packet = mbuf_of(build(*passed), outside);
      MacAddress stamped = frame.source;
      stamped.bytes.back() = Cookie::stamp | status;
      store(source_mac_of(packet), stamped);
      store(source_mac_of(packet) - sizeof(MacAddress), MacAddress{});
      packet->packet_type |= kind_framed;
      PacketBurst burst;
      burst.add(PacketBurst::Entry::of(packet, 0, {}));
      cores[1]->forwarder.from_host(burst);
      end_turn(1);
      end_turn(0);
    }
  }
  Mailbox& mailbox() { return leases->mailbox_of(0); }
  void run_control() {
    mailbox().requests.drain(UINT32_MAX, [&](const Request& request) {
      requests.push_back(request);
      mailbox().notices.try_push({Notice::Kind::done, request.in, request.tuple});
    });
    end_turn(0);
  }
  void pass(const Fields& fields, InterfaceId in = inside) {
    send({fields}, in);
    run_linux();
    run_control();
  }
  void wait(Duration time) {
    for (; time > 0ms; time -= 10ms) {
      tables.now = tables.now.load() + 10ms;
      end_turn(0);
    }
  }
  bool skips_linux(const Fields& fields, InterfaceId in = inside) {
    const uint64_t before = counters[0].packets.value();
    pass(fields, in);
    return counters[0].packets.value() != before;
  }
  void earn_lease(const Tuple& tuple, InterfaceId in = inside) {
    for (int i = 0; i < 8; ++i) pass({tuple}, in);
    ASSERT_TRUE(skips_linux({tuple}, in));
    wire.frames.clear();
    seen_by_linux = 0;
  }
  void announce(const std::function<void(Change&)>& describe) {
    Change change(tick_of(tables.now));
    describe(change);
    mailbox().changes.try_push(change);
    end_turn(0);
  }
  std::vector<uint32_t> numbers_sent() const {
    std::vector<uint32_t> numbers;
    numbers.reserve(wire.frames.size());
    for (const Frame& frame : wire.frames) numbers.push_back(fields_of(frame.packet).number);
    return numbers;
  }
  static std::vector<uint32_t> numbers_below(uint32_t count) {
    std::vector<uint32_t> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
  }
  // With a packet every 10 ms.
  Duration time_until_stopped(const Tuple& tuple) {
    Duration last{};
    for (Duration time{}; time < 3s; time += 10ms, wait(10ms)) {
      wire.frames.clear();
      pass({tuple});
      if (!wire.frames.empty()) last = time;
    }
    return last;
  }
  void drop_all() {
    ruleset = [](const Fields&, InterfaceId) { return std::nullopt; };
  }

  Tables tables{2, 0x9e3779b97f4a7c15};
  RoutingDomain routes{tables.trie_nodes, tables.rcu};
  DetourPlan plan;
  Terms terms{{300s, 120s, 30s}, [](FlowClass, const Tuple&, const Tuple&) { return true; }};
  std::array<LeaseCounters, 2> counters;
  std::unique_ptr<LeaseStore> leases;
  std::array<HandoffRing, 2> handoffs;
  std::array<std::unique_ptr<Core>, 2> cores;
  uint32_t server = 0;
  FrameSink wire;
  FrameSink up;
  std::function<std::optional<Fields>(const Fields&, InterfaceId)> ruleset = masqueraded;
  uint8_t status = Cookie::may_lease_flag | Cookie::assured_flag;
  size_t seen_by_linux = 0;
  std::vector<Request> requests;
};

}  // namespace ipoib::flows::leasing
