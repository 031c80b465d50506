#include <algorithm>

#include "port/buffers.hpp"
#include "port/ipoib/ipoib_queue.hpp"
#include "wire/ip.hpp"
#include "wire/nd.hpp"

namespace ipoib {
namespace {

constexpr size_t arp_sender_ip_offset = 28;

uint64_t origin_word(const ibv_wc& completion) noexcept {
  return uint64_t{completion.slid} << 16 | uint64_t{completion.src_qp} << 32;
}

bool allocate_raw(rte_mempool* pool, rte_mbuf** buffers, unsigned count) noexcept {
  return rte_mempool_get_bulk(pool, reinterpret_cast<void**>(buffers), count) == 0;
}

uint32_t kind_at(const uint8_t* header) noexcept {
  return kind_of(EtherType{__builtin_bswap16(load<uint16_t>(header))});
}

// The forwarder's form: see queue.hpp.
class PacketTaker final : public PlainTaker {
 public:
  size_t take(const PlainDatagrams& datagrams, rte_mbuf** packets) noexcept override {
    const uint16_t offset = datagrams.ip_offset();
    const InterfaceId interface = datagrams.interface;
    return datagrams.take_each(
        packets, datagrams.capacity(),
        [=](rte_mbuf* packet, MutableBytes ip, uint32_t kind, const ibv_wc& /*completion*/) {
          describe_received(packet, offset, ip.size(), interface, kind);
          return true;
        });
  }
};

}  // namespace

unsigned IpoibQueue::receive(rte_mbuf** packets) noexcept {
  if (datagram_budget_.spent + connected_budget_.spent != 0) reap_sends();
  PacketTaker taker;
  return take_received(packets, burst_size, taker);
}

unsigned IpoibQueue::take_received(rte_mbuf** packets, unsigned most, PlainTaker& taker) noexcept {
  if (paused_) [[unlikely]]
    return 0;
  std::array<ibv_wc, burst_size> completions;
  const int count = ibv_poll_cq(receive_cq_.get(), int(most), completions.data());
  drained_ = count < int(most);
  if (count <= 0) {
    if (count < 0) mark_broken();
    return 0;
  }
  const std::span<const ibv_wc> all(completions.data(), count);
  const unsigned plain = receive_plain(all, packets, taker);
  return plain == all.size() ? plain : plain + receive_any(all.subspan(plain), packets + plain);
}

// Takes good unicast datagrams, and stops at the first completion that is anything else.
unsigned IpoibQueue::receive_plain(std::span<const ibv_wc> completions, rte_mbuf** packets,
                                   PlainTaker& taker) noexcept {
  std::array<rte_mbuf*, burst_size> fresh;
  if (completions[0].wr_id >= connected_tag ||
      !allocate_raw(context_.pool, fresh.data(), completions.size())) {
    return 0;
  }
  unsigned count = 0;
  for (size_t taken = 1; taken != 0 && count < completions.size(); count += taken) {
    const QueuePair* pair = find(completions[count].qp_num);
    if (pair == nullptr || !pair->is_datagram()) break;
    taken = taker.take({completions.subspan(count), pair->interface(), datagram_ring_, sightings_},
                       packets + count);
  }
  datagram_ring_.stage_singles(completions.first(count), fresh.data());
  post(datagram_ring_, count);
  if (count < completions.size()) [[unlikely]] {
    rte_mempool_put_bulk(context_.pool, reinterpret_cast<void**>(&fresh[count]),
                         completions.size() - count);
  }
  return count;
}

unsigned IpoibQueue::receive_any(std::span<const ibv_wc> completions, rte_mbuf** packets) noexcept {
  unsigned count = 0;
  unsigned datagrams = 0;
  unsigned messages = 0;
  QueuePair* pair = nullptr;
  for (const ibv_wc& completion : completions) {
    const bool connected = completion.wr_id >= connected_tag;
    if (pair == nullptr || pair->qpn() != Qpn{completion.qp_num}) pair = find(completion.qp_num);
    rte_mbuf* packet = nullptr;
    if (pair == nullptr) {
      context_.drops->count(Drop::interface_down);
    } else if (completion.status != IBV_WC_SUCCESS) {
      context_.drops->count(Drop::receive_error);
      pair->mark_failed();
    } else if (connected) {
      pair->mark_used();
      packet = take_message(completion, *pair);
    } else {
      packet = take_datagram(completion, *pair);
    }
    if (packet != nullptr) packets[count++] = packet;
    if (connected) {
      connected_ring_->stage(messages++, completion.wr_id);
    } else {
      datagram_ring_.stage(datagrams++, completion.wr_id);
    }
  }
  post(datagram_ring_, datagrams);
  if (messages != 0) post(*connected_ring_, messages);
  return count;
}

// `length` counts from the IPoIB header. 0 means dropped.
uint32_t IpoibQueue::classify(const uint8_t* header, uint32_t length) noexcept {
  if (length <= sizeof(IpoibHeader)) {
    context_.drops->count(Drop::truncated_frame);
    return 0;
  }
  const uint32_t kind = kind_at(header);
  if (kind == 0) context_.drops->count(Drop::unknown_ether_type);
  return kind;
}

rte_mbuf* IpoibQueue::take_datagram(const ibv_wc& completion, const QueuePair& pair) noexcept {
  rte_mbuf*& buffer = *datagram_ring_.buffers(completion.wr_id);
  const uint8_t* grh = datagram_ring_.start_of(buffer);
  uint32_t kind =
      classify(grh + grh_size, std::max<uint32_t>(completion.byte_len, grh_size) - grh_size);
  if (kind == 0) return nullptr;
  if (completion.byte_len > datagram_ring_.shape().segment_bytes) {
    context_.drops->count(Drop::too_big);
    return nullptr;
  }
  const Bytes payload(grh + datagram_overhead, completion.byte_len - datagram_overhead);
  const bool is_control = kind == kind_arp || (kind == kind_ipv6 && is_neighbour_message(payload));
  if (is_multicast(grh, completion)) {
    if (is_own_multicast(grh, completion, pair)) {
      context_.drops->count(Drop::own_multicast);
      return nullptr;
    }
    kind |= kind_link_multicast;
  }

  rte_mbuf* packet = nullptr;
  if (allocate_raw(context_.pool, &packet, 1)) {
    std::swap(packet, buffer);
    describe_received(packet, datagram_ring_.shape().offset + datagram_overhead, payload.size(),
                      pair.interface(), kind, origin_word(completion));
  } else {
    packet = is_control && reserve_ != nullptr ? make_packet(payload, reserve_) : nullptr;
    if (packet == nullptr) {
      context_.drops->count(Drop::no_buffer);
      return nullptr;
    }
    packet->port = pair.interface();
    packet->packet_type = kind;
  }
  // A host that asks for us from a new LID must get its answer there.
  if (is_control || sightings_.is_new(completion.slid)) report_source(packet, completion.slid);
  return packet;
}

// Only the buffers that the message filled are replaced.
rte_mbuf* IpoibQueue::take_message(const ibv_wc& completion, const QueuePair& pair) noexcept {
  const ReceiveRing::Shape& shape = connected_ring_->shape();
  rte_mbuf** buffers = connected_ring_->buffers(completion.wr_id);
  const uint32_t kind = classify(connected_ring_->start_of(buffers[0]), completion.byte_len);
  if (kind == 0) return nullptr;

  const uint32_t filled = (completion.byte_len + shape.segment_bytes - 1) / shape.segment_bytes;
  std::array<rte_mbuf*, ReceiveRing::max_segments> chain;
  if (!allocate_raw(connected_pool_, chain.data(), filled)) {
    context_.drops->count(Drop::no_buffer);
    return nullptr;
  }
  std::swap_ranges(buffers, buffers + filled, chain.begin());
  for (uint32_t i = 0; i < filled; ++i) {
    const uint32_t length =
        std::min(shape.segment_bytes, completion.byte_len - i * shape.segment_bytes);
    describe_received(chain[i], shape.offset, length, pair.interface(), kind);
    if (i > 0) chain[i - 1]->next = chain[i];
  }
  rte_mbuf* packet = chain[0];
  packet->nb_segs = filled;
  packet->pkt_len = completion.byte_len;
  rte_pktmbuf_adj(packet, sizeof(IpoibHeader));
  return packet;
}

// By QP as well as by port, since a kernel interface may share the port.
bool IpoibQueue::is_own_multicast(const uint8_t* grh, const ibv_wc& completion,
                                  const QueuePair& pair) const noexcept {
  return load<Gid>(grh + grh_source_offset).guid() == port_guid_ &&
         std::ranges::find(pair.siblings, Qpn{completion.src_qp}) != pair.siblings.end();
}

void IpoibQueue::report_source(const rte_mbuf* packet, uint16_t lid) noexcept {
  const Bytes bytes = first_segment(packet);
  const uint32_t protocol = packet->packet_type & kind_protocol_mask;
  Sighting sighting{.lid = Lid{lid}, .interface = InterfaceId(packet->port)};
  if (protocol == kind_ipv6) {
    sighting.source = read_at<IpAddress>(bytes, offsetof(Ipv6Header, source)).value_or(IpAddress{});
  } else {
    const size_t offset =
        protocol == kind_arp ? arp_sender_ip_offset : offsetof(Ipv4Header, source);
    sighting.source = IpAddress::v4(read_at<Be32>(bytes, offset).value_or(0));
  }
  sightings_.report(sighting);
}

void IpoibQueue::post(ReceiveRing& ring, unsigned count) noexcept {
  if (!ring.post(count)) [[unlikely]]
    mark_broken();
}

}  // namespace ipoib
