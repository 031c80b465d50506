#include "port/buffers.hpp"
#include "port/ipoib/ipoib_queue.hpp"

namespace ipoib {
namespace {

// The IPoIB header for each PacketKind, as it lies in memory.
constexpr std::array<uint32_t, 4> headers = [] {
  std::array<uint32_t, 4> words{};
  for (uint32_t kind = 0; kind < words.size(); ++kind) {
    words[kind] = __builtin_bswap16(uint16_t(ether_type_of(kind)));
  }
  return words;
}();

// Hops that go out on one QP.
size_t run_length(std::span<const NextHop> hops) noexcept {
  const NextHop first = hops[0];
  size_t length = 1;
  while (length < hops.size() &&
         (first.is_connected() ? hops[length] == first : !hops[length].is_connected())) {
    ++length;
  }
  return length;
}

}  // namespace

void IpoibQueue::reap_sends() noexcept {
  if (paused_) [[unlikely]]
    return;
  std::array<ibv_wc, burst_size> completions;
  const int count = ibv_poll_cq(send_cq_.get(), burst_size, completions.data());
  if (count < 0) [[unlikely]]
    mark_broken();
  for (int i = 0; i < count; ++i) {
    QueuePair* pair = find(completions[i].qp_num);
    if (pair != nullptr) pair->on_completion(completions[i], *context_.drops);
  }
}

unsigned IpoibQueue::send(InterfaceId interface, Burst packets, const NextHop* hops) noexcept {
  if (!has_connected_ring()) return send_on(datagram_pairs_[interface], packets, hops);
  unsigned sent = 0;
  while (!packets.empty()) {
    const size_t count = run_length({hops, packets.size()});
    QueuePair* pair =
        hops->is_connected() ? find(uint32_t(hops->qpn())) : datagram_pairs_[interface];
    sent += send_on(pair, packets.first(count), hops);
    packets = packets.subspan(count);
    hops += count;
  }
  return sent;
}

unsigned IpoibQueue::send_on(QueuePair* pair, Burst packets, const NextHop* hops) noexcept {
  Drops& drops = *context_.drops;
  if (pair == nullptr || !pair->can_send()) [[unlikely]] {
    drops.drop(packets, Drop::link_down);
    return 0;
  }
  if (pair->room() < packets.size()) [[unlikely]] {
    reap_sends();
    const size_t fitting = std::min<size_t>(pair->room(), packets.size());
    drops.drop(packets.subspan(fitting), Drop::send_queue_full);
    packets = packets.first(fitting);
  }

  const QueuePair::Sending sending = pair->sending;
  const uint32_t max_inline = pair->max_inline();
  const uint64_t first_number = pair->posted() + 1;
  const bool datagram = pair->is_datagram();
  unsigned count = datagram ? describe_plain(*pair, packets, hops) : 0;
  pair->record(first_number, packets.first(count));
  for (size_t i = count; i < packets.size(); ++i) {
    rte_mbuf* packet = packets[i];
    const uint32_t length = packet->pkt_len + sizeof(IpoibHeader);
    // The HCA would stop the whole QP for it.
    if (length > sending.max_message) [[unlikely]] {
      drops.drop(packet, Drop::frame_too_long);
      continue;
    }
    ibv_send_wr& request = requests_[count];
    if (datagram) {
      request.wr.ud.ah = address_handles_[hops[i].slot()].load(std::memory_order_acquire);
      request.wr.ud.remote_qpn = uint32_t(hops[i].qpn());
      request.wr.ud.remote_qkey = sending.qkey;
    }
    uint8_t* header = data_of(packet) - sizeof(IpoibHeader);
    store(header, headers[packet->packet_type & kind_protocol_mask]);
    const auto address = reinterpret_cast<uintptr_t>(header);
    single_segments_[count] = {address, length, keys_.key_for(address)};
    if (packet->nb_segs > 1 && !gather(request, packet, *pair)) [[unlikely]] {
      drops.drop(packet, Drop::too_many_segments);
      continue;
    }
    request.wr_id = first_number + count;
    request.send_flags = length <= max_inline ? IBV_SEND_INLINE : 0;
    pair->record(first_number + count, packet);
    packets[count++] = packet;
  }
  return count == 0 ? 0 : post_sends(*pair, packets.first(count));
}

// Makes the requests for datagrams, up to the first that is too long or chained.
[[gnu::noinline]] unsigned IpoibQueue::describe_plain(const QueuePair& pair, Burst packets,
                                                      const NextHop* hops) noexcept {
  // In locals, because the stores below could otherwise alias them.
  const QueuePair::Sending sending = pair.sending;
  const uint32_t max_inline = pair.max_inline();
  const std::atomic<ibv_ah*>* const handles = address_handles_;
  uint64_t number = pair.posted();
  ibv_send_wr* request = requests_.data();
  ibv_sge* segment = single_segments_.data();
  KeyedRange range;
  for (const rte_mbuf* packet : packets) {
    const uint32_t length = packet->pkt_len + sizeof(IpoibHeader);
    if (length > sending.max_message || packet->nb_segs > 1) [[unlikely]]
      break;
    uint8_t* header = data_of(packet) - sizeof(IpoibHeader);
    store(header, headers[packet->packet_type & kind_protocol_mask]);
    const auto address = reinterpret_cast<uintptr_t>(header);
    if (!range.contains(address)) [[unlikely]]
      range = keys_.range_of(address);
    *segment++ = {address, length, range.key};

    const NextHop hop = *hops++;
    request->wr_id = ++number;
    request->send_flags = length <= max_inline ? IBV_SEND_INLINE : 0;
    ibv_ah* handle = handles[hop.slot()].load(std::memory_order_acquire);
    request->wr.ud = {handle, uint32_t(hop.qpn()), sending.qkey};
    // The provider is about to read the address, which it keeps just after the handle.
    __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(handle) + sizeof(ibv_ah)));
    ++request;
  }
  return segment - single_segments_.data();
}

// Turns a request for the first buffer into one for the whole chain.
bool IpoibQueue::gather(ibv_send_wr& request, rte_mbuf* packet, const QueuePair& pair) noexcept {
  if (packet->nb_segs > pair.max_segments() && rte_pktmbuf_linearize(packet) != 0) return false;
  const size_t index = &request - requests_.data();
  auto& segments = chained_segments_[index];
  segments[0] = single_segments_[index];
  segments[0].length = packet->data_len + sizeof(IpoibHeader);
  int count = 1;
  for (const rte_mbuf* part = packet->next; part != nullptr; part = part->next) {
    // To mlx4 and mlx5 a length of 0 means 2 GB.
    if (part->data_len == 0) continue;
    const auto address = reinterpret_cast<uintptr_t>(data_of(part));
    segments[count++] = {address, part->data_len, keys_.key_for(address)};
  }
  request.sg_list = segments.data();
  request.num_sge = count;
  gathered_ = true;
  return true;
}

// One doorbell and one completion for the burst. That completion frees every earlier slot.
unsigned IpoibQueue::post_sends(QueuePair& pair, Burst packets) noexcept {
  ibv_send_wr& last = requests_[packets.size() - 1];
  last.send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr* const rest = std::exchange(last.next, nullptr);
  ibv_send_wr* refused = nullptr;
  const int error = ibv_post_send(&pair.verbs(), requests_.data(), &refused);
  last.next = rest;

  size_t accepted = packets.size();
  if (error != 0) [[unlikely]] {
    // Without `refused`, the doorbell failed and the requests may yet run.
    if (refused != nullptr) accepted = refused - requests_.data();
    context_.drops->drop(packets.subspan(accepted), Drop::send_failed);
    pair.mark_failed();
  }
  pair.commit(accepted);
  if (std::exchange(gathered_, false)) {
    for (size_t i = 0; i < packets.size(); ++i) {
      requests_[i].sg_list = &single_segments_[i];
      requests_[i].num_sge = 1;
    }
  }
  return accepted;
}

}  // namespace ipoib
