#include "offload/gso.hpp"

#include <algorithm>

#include "device/buffers.hpp"
#include "offload/partial_checksum.hpp"
#include "offload/sctp.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

constexpr size_t ip_start = sizeof(EthernetHeader);
constexpr uint8_t gre_checksum_present = 0x80;  // RFC 2784 section 2
constexpr size_t gre_checksum_offset = 4;
constexpr uint8_t congestion_window_reduced = 0x80;

const uint8_t* start_of(const rte_mbuf* chain, size_t offset = 0) noexcept {
  return chain == nullptr ? nullptr : data_of(chain) + offset;
}

// Takes a field of 16 or 32 bits out of a sum.
template <typename Word>
void subtract(Checksum& sum, const void* field) noexcept {
  sum.add(bytes_of(Word(~load<Word>(field))));
}

// Writes a field, and adds it to a sum.
void put(Checksum& sum, uint8_t* field, const auto& value) noexcept {
  store(field, value);
  sum.add(bytes_of(value));
}

}  // namespace

void Gso::begin(MutableBytes bytes) noexcept {
  if (bytes.size() < sizeof(VnetHeader))
    return context_.drops->count_on(interface_, Drop::truncated_frame);
  begin(load<VnetHeader>(bytes.data()), bytes.subspan(sizeof(VnetHeader)));
}

void Gso::begin(const VnetHeader& request, MutableBytes frame) noexcept {
  if (frame.size() < ip_start) return context_.drops->count_on(interface_, Drop::truncated_frame);
  plan(request, frame, frame.size());
}

void Gso::begin(const VnetHeader& request, rte_mbuf* frame) noexcept {
  if (frame->data_len < ip_start) {
    return context_.drops->drop(frame, Drop::truncated_frame, interface_);
  }
  buffers_ = frame;
  plan(request, first_segment(frame), frame->pkt_len);
}

void Gso::plan(const VnetHeader& request, MutableBytes front, size_t length) noexcept {
  request_ = request;
  request_.segmentation &= ~VnetHeader::ecn_flag;
  front_ = front;
  length_ = length;
  headers_size_ = 0;
  done_ = 0;
  segments_done_ = 0;
  read_of_buffer_ = 0;
  unread_chain_ = buffers_ == nullptr ? nullptr : buffers_->next;
  const bool stays_whole = request_.segmentation == VnetHeader::none;
  if (stays_whole ? finish_checksum(request_, front_, unread_chain_) : plan_segments()) {
    unread_ = front_.subspan(headers_size_);
  } else {
    context_.drops->count_on(interface_, Drop::bad_host_offload);
    end();
  }
}

bool Gso::plan_segments() noexcept {
  if ((request_.flags & VnetHeader::needs_checksum) == 0 || request_.segment_size == 0)
    return false;
  auto layer = find_outer_layer(front_, length_);
  tunnel_.reset();
  if (layer && layer->transport != request_.checksum_start) {
    tunnel_ = std::exchange(layer, find_inner_layer(front_, length_, *layer));
  }
  if (!layer || layer->transport != request_.checksum_start) return false;
  layer_ = *layer;
  const size_t transport_header = transport_header_size();
  headers_size_ = layer_.transport + transport_header;
  if (transport_header == 0 || headers_size_ > std::min(front_.size(), longest_offloaded_headers)) {
    return false;
  }
  sum_constant_fields();
  return true;
}

// 0 if the packet is not of the kind that the request names.
size_t Gso::transport_header_size() const noexcept {
  if (request_.segmentation == VnetHeader::udp) {
    return layer_.protocol == ip_protocol::udp ? sizeof(UdpHeader) : 0;
  }
  if (request_.segmentation == VnetHeader::sctp) {
    const bool fits = layer_.protocol == ip_protocol::sctp && !tunnel_ && unread_chain_ == nullptr;
    return fits ? sizeof(SctpHeader) : 0;
  }
  const auto fitting = front_[layer_.ip] >> 4 == 4 ? VnetHeader::tcp_ipv4 : VnetHeader::tcp_ipv6;
  const auto tcp = read_at<TcpHeader>(front_, layer_.transport);
  if (request_.segmentation != fitting || layer_.protocol != ip_protocol::tcp || !tcp) return 0;
  return tcp->size() < sizeof(TcpHeader) ? 0 : tcp->size();
}

Checksum Gso::constant_ip_sum(const IpLayer& layer) const noexcept {
  const Bytes ip = front_.first(layer.transport).subspan(layer.ip);
  if (ip[0] >> 4 != 4) return {};
  Checksum sum = Checksum().add(ip);
  subtract<uint16_t>(sum, &ip[offsetof(Ipv4Header, total_length)]);
  subtract<uint16_t>(sum, &ip[offsetof(Ipv4Header, identification)]);
  subtract<uint16_t>(sum, &ip[offsetof(Ipv4Header, checksum)]);
  return sum;
}

void Gso::sum_constant_fields() noexcept {
  ip_sum_ = constant_ip_sum(layer_);
  if (tunnel_) tunnel_ip_sum_ = constant_ip_sum(*tunnel_);
  if (request_.segmentation == VnetHeader::sctp) return;
  // The checksum field holds the kernel's own sum of the pseudo-header, which is right even where a
  // routing header hides the final destination.
  const Bytes transport = front_.first(headers_size_).subspan(request_.checksum_start);
  const Be16 length = uint16_t(length_ - request_.checksum_start);
  transport_sum_ = Checksum().add(transport);
  subtract<uint16_t>(transport_sum_, &length);
  if (request_.segmentation == VnetHeader::udp) {
    subtract<uint16_t>(transport_sum_, &transport[offsetof(UdpHeader, length)]);
  } else {
    subtract<uint32_t>(transport_sum_, &transport[offsetof(TcpHeader, sequence)]);
    subtract<uint16_t>(transport_sum_, &transport[offsetof(TcpHeader, data_offset)]);
  }
}

unsigned Gso::take(Burst out) noexcept {
  unsigned count = 0;
  while (!is_empty() && count < out.size()) {
    const size_t size = next_payload_size();
    const bool is_finished = headers_size_ == 0 && buffers_ != nullptr;
    if (rte_mbuf* frame = is_finished ? std::exchange(buffers_, nullptr) : make_segment(size)) {
      out[count++] = frame;
    } else {
      context_.drops->count_on(interface_, Drop::no_buffer);
    }
    done_ += size;
    ++segments_done_;
    if (headers_size_ + done_ == length_) end();
  }
  return count;
}

size_t Gso::next_payload_size() const noexcept {
  const size_t left = length_ - headers_size_ - done_;
  if (headers_size_ == 0) return left;
  if (request_.segmentation == VnetHeader::sctp) {
    return sctp_bundle_size(unread_, request_.segment_size);
  }
  return std::min<size_t>(left, request_.segment_size);
}

void Gso::end() noexcept {
  length_ = 0;
  rte_pktmbuf_free(std::exchange(buffers_, nullptr));
}

Bytes Gso::read(size_t most) noexcept {
  if (unread_.empty()) {
    unread_ = first_segment(unread_chain_);
    unread_chain_ = unread_chain_->next;
    read_of_buffer_ = 0;
  }
  const Bytes piece = unread_.first(std::min(most, unread_.size()));
  unread_ = unread_.subspan(piece.size());
  return piece;
}

// It reads the payload even if it fails, so that the next segment starts in the right place.
rte_mbuf* Gso::make_segment(size_t payload_size) noexcept {
  rte_mbuf* const frame = rte_pktmbuf_alloc(context_.pool);
  if (frame != nullptr) {
    std::memcpy(data_of(frame), front_.data(), headers_size_);
    frame->data_len = headers_size_;
  }
  Checksum sum;
  size_t left = payload_size;
  rte_mbuf* last = frame;
  while (last != nullptr && left != 0) {
    if (rte_pktmbuf_tailroom(last) == 0) {
      last = last->next = rte_pktmbuf_alloc(context_.pool);
      if (last == nullptr) break;
      ++frame->nb_segs;
    }
    const Bytes piece = read(std::min<size_t>(left, rte_pktmbuf_tailroom(last)));
    // The processor cannot guess where the chain goes, so prefetching keeps a buffer ahead.
    const uint8_t* next = start_of(unread_chain_, read_of_buffer_);
    read_of_buffer_ += piece.size();
    sum = copy_payload(sum, piece, next, data_of(last) + last->data_len);
    last->data_len += piece.size();
    left -= piece.size();
  }
  if (last == nullptr) [[unlikely]] {
    while (left != 0) left -= read(left).size();
    rte_pktmbuf_free(frame);
    return nullptr;
  }
  frame->pkt_len = headers_size_ + payload_size;
  if (headers_size_ != 0) rewrite_headers(frame, payload_size, sum);
  return frame;
}

void Gso::rewrite_headers(rte_mbuf* frame, size_t payload_size, Checksum payload) const noexcept {
  rewrite_ip(data_of(frame), layer_, ip_sum_, payload_size);
  if (request_.segmentation == VnetHeader::sctp) {
    return write_sctp_checksum(first_segment(frame).subspan(layer_.transport), frame->next);
  }
  rewrite_transport(data_of(frame) + layer_.transport, payload_size, payload);
  if (tunnel_) rewrite_tunnel(data_of(frame), *tunnel_, payload_size, payload);
}

// The inner headers must be finished, since the tunnel's checksum covers them.
void Gso::rewrite_tunnel(uint8_t* frame, const IpLayer& outer, size_t payload_size,
                         Checksum payload) const noexcept {
  rewrite_ip(frame, outer, tunnel_ip_sum_, payload_size);
  const MutableBytes headers(frame + outer.transport, frame + headers_size_);
  Checksum sum = Checksum().add(bytes_of(payload.folded()));
  if (outer.protocol == ip_protocol::udp) {
    const Be16 whole_length = uint16_t(length_ - outer.transport);
    const Be16 length = uint16_t(headers.size() + payload_size);
    put(sum, &headers[offsetof(UdpHeader, length)], length);
    // Unless the tunnel has no checksum, the field holds the sum of the pseudo-header.
    uint8_t* const field = &headers[offsetof(UdpHeader, checksum)];
    if (load<uint16_t>(field) == 0) return;
    subtract<uint16_t>(sum, &whole_length);
    store(field, never_zero(sum.add(headers).finish()));
  } else if (outer.protocol == ip_protocol::gre && (headers[0] & gre_checksum_present) != 0) {
    store(&headers[gre_checksum_offset], Be16{});
    store(&headers[gre_checksum_offset], sum.add(headers).finish());
  }
}

// These two read the super-packet's headers: reading back the copy would wait for its stores.
void Gso::rewrite_ip(uint8_t* frame, const IpLayer& layer, Checksum sum,
                     size_t payload_size) const noexcept {
  uint8_t* const header = frame + layer.ip;
  const uint8_t* const original = &front_[layer.ip];
  const size_t length = headers_size_ - layer.ip + payload_size;
  if (original[0] >> 4 == 6) {
    return store(header + offsetof(Ipv6Header, payload_length), Be16(length - sizeof(Ipv6Header)));
  }
  constexpr size_t identification = offsetof(Ipv4Header, identification);
  put(sum, header + offsetof(Ipv4Header, total_length), Be16(length));
  put(sum, header + identification, Be16(load<Be16>(original + identification) + segments_done_));
  store(header + offsetof(Ipv4Header, checksum), sum.finish());
}

void Gso::rewrite_transport(uint8_t* header, size_t payload_size, Checksum payload) const noexcept {
  const uint8_t* const original = &front_[request_.checksum_start];
  const Be16 length = uint16_t(headers_size_ - request_.checksum_start + payload_size);
  Checksum sum = transport_sum_;
  sum.add(bytes_of(length)).add(bytes_of(payload.folded()));
  if (request_.segmentation == VnetHeader::udp) {
    put(sum, header + offsetof(UdpHeader, length), length);
    return store(header + offsetof(UdpHeader, checksum), never_zero(sum.finish()));
  }
  constexpr size_t sequence = offsetof(TcpHeader, sequence);
  constexpr size_t offset_and_flags = offsetof(TcpHeader, data_offset);
  uint16_t flags = load<Be16>(original + offset_and_flags);
  if (done_ != 0) flags &= ~congestion_window_reduced;
  if (headers_size_ + done_ + payload_size != length_) flags &= ~(TcpHeader::fin | TcpHeader::psh);
  put(sum, header + sequence, Be32(load<Be32>(original + sequence) + done_));
  put(sum, header + offset_and_flags, Be16(flags));
  store(header + offsetof(TcpHeader, checksum), sum.finish());
}

}  // namespace ipoib
