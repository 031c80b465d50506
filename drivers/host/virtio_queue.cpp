#include "host/virtio_queue.hpp"

#include <algorithm>

#include "device/buffers.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

// With mergeable buffers, a count of them follows the VnetHeader.
constexpr size_t virtio_header_size = sizeof(VnetHeader) + sizeof(uint16_t);

bool driver_left_checksum(const rte_mbuf* frame) noexcept {
  const uint32_t transport = frame->packet_type & RTE_PTYPE_L4_MASK;
  return (frame->ol_flags & RTE_MBUF_F_RX_L4_CKSUM_MASK) == RTE_MBUF_F_RX_L4_CKSUM_NONE &&
         (transport == RTE_PTYPE_L4_TCP || transport == RTE_PTYPE_L4_UDP ||
          transport == RTE_PTYPE_L4_SCTP);
}

// The driver fills in a checksum whose place it does not expect, as in a tunnel, but sums only the
// first buffer. Doing the same once more brings back the sum of the pseudo-header.
void undo_checksum(const VnetHeader& request, rte_mbuf* frame) noexcept {
  const MutableBytes front = first_segment(frame);
  const size_t field = size_t{request.checksum_start} + request.checksum_offset;
  if (field + sizeof(Be16) > front.size()) return;
  store(&front[field], add_payload({}, front.subspan(request.checksum_start)).finish());
}

// Sets the TSO fields of the mbuf, from which the driver builds its VnetHeader.
void ask_for(const VnetHeader& request, rte_mbuf* frame) noexcept {
  const bool is_ipv4 = request.segmentation == VnetHeader::tcp_ipv4;
  frame->ol_flags = RTE_MBUF_F_TX_TCP_SEG | (is_ipv4 ? RTE_MBUF_F_TX_IPV4 : RTE_MBUF_F_TX_IPV6);
  frame->tx_offload = rte_mbuf_tx_offload(
      sizeof(EthernetHeader), request.checksum_start - sizeof(EthernetHeader),
      request.header_length - request.checksum_start, request.segment_size, 0, 0, 0);
}

bool has_other_owners(const rte_mbuf* packet) noexcept { return rte_mbuf_refcnt_read(packet) != 1; }

}  // namespace

VirtioQueue::VirtioQueue(RxInterrupt::Port& port, uint16_t index, const HostSettings& settings,
                         const HostFramer& framer, QueueContext context, rte_mempool* header_pool)
    : port_(port.id),
      index_(index),
      framer_(framer),
      context_(context),
      header_pool_(header_pool),
      sender_(port.id, index),
      interrupt_(port, index),
      gso_(context, settings.interface) {}

VirtioQueue::~VirtioQueue() { rte_pktmbuf_free_bulk(waiting_.data(), waiting_.size()); }

unsigned VirtioQueue::receive(rte_mbuf** packets) noexcept {
  sender_.send_kept();
  unsigned count = 0;
  for (unsigned frames = 0; frames < burst_size && count < burst_size; ++frames) {
    if (gso_.is_empty() && !begin_frame()) break;
    count += gso_.take({packets + count, burst_size - count});
  }
  return count == 0 ? 0 : framer_.strip({packets, count}, *context_.drops);
}

bool VirtioQueue::begin_frame() noexcept {
  if (waiting_.empty()) {
    waiting_ = {received_.data(), rte_eth_rx_burst(port_, index_, received_.data(), burst_size)};
    if (waiting_.empty()) return false;
  }
  rte_mbuf* const frame = waiting_.front();
  waiting_ = waiting_.subspan(1);
  // The header is still in the headroom, and says more than the mbuf's flags do.
  const auto& request = *reinterpret_cast<const VnetHeader*>(data_of(frame) - virtio_header_size);
  if ((request.flags & VnetHeader::needs_checksum) != 0 && !driver_left_checksum(frame)) {
    undo_checksum(request, frame);
  }
  frame->ol_flags = 0;
  gso_.begin(request, frame);
  return true;
}

unsigned VirtioQueue::send(InterfaceId /*interface*/, Burst packets,
                           const NextHop* /*hops*/) noexcept {
  std::array<rte_mbuf*, burst_size> frames;
  unsigned count = 0;
  Gro gro(packets);
  for (Run run; gro.next(run);) {
    if (rte_mbuf* frame = run.count > 1 ? chain(run) : nullptr) {
      frames[count++] = frame;
      continue;
    }
    for (rte_mbuf* packet : std::span(run.packets).first(run.count)) {
      if (rte_mbuf* frame = frame_alone(packet)) frames[count++] = frame;
    }
  }
  return sender_.send({frames.data(), count}, *context_.drops);
}

// Links the payloads behind the run's headers. Null if the packets must go one by one.
rte_mbuf* VirtioQueue::chain(const Run& run) noexcept {
  const auto packets = std::span(run.packets).first(run.count);
  if (std::ranges::any_of(packets, has_other_owners)) return nullptr;
  rte_mbuf* const frame = make_packet(Bytes(run.headers).first(run.headers_size), header_pool_);
  if (frame == nullptr) return nullptr;
  prepend_header(frame, packets[0]);
  rte_mbuf* last = frame;
  for (rte_mbuf* packet : packets) {
    packet->data_off += run.headers_size;
    packet->data_len -= run.headers_size;
    frame->pkt_len += packet->data_len;
    frame->packet_type |= packet->packet_type;
    last = last->next = packet;
  }
  frame->nb_segs += run.count;
  frame->port = packets[0]->port;
  ask_for(run.request, frame);
  return frame;
}

// Null if it dropped the packet.
rte_mbuf* VirtioQueue::frame_alone(rte_mbuf* packet) noexcept {
  if (has_other_owners(packet) || !RTE_MBUF_DIRECT(packet)) [[unlikely]] {
    rte_mbuf* const copy = rte_pktmbuf_copy(packet, context_.pool, 0, UINT32_MAX);
    if (copy == nullptr) {
      context_.drops->drop(packet, Drop::no_buffer);
      return nullptr;
    }
    store(source_mac_of(copy), load<MacAddress>(source_mac_of(packet)));
    rte_pktmbuf_free(std::exchange(packet, copy));
  }
  if (!is_frame(packet)) prepend_header(packet, packet);
  packet->ol_flags = 0;
  return packet;
}

void VirtioQueue::prepend_header(rte_mbuf* frame, const rte_mbuf* packet) const noexcept {
  constexpr size_t size = sizeof(EthernetHeader);
  framer_.write_header(data_of(frame) - size, packet);
  frame->data_off -= size;
  frame->data_len += size;
  frame->pkt_len += size;
}

}  // namespace ipoib
