#include "host/gso.hpp"

#include <algorithm>

#include "device/buffers.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib {
namespace {

constexpr size_t ip_start = sizeof(EthernetHeader);
constexpr size_t longest_headers = 512;  // they must fit the first buffer
constexpr uint8_t congestion_window_reduced = 0x80;

// To UDP, 0 means no checksum. To other protocols, 0 and 0xffff are equal.
Be16 never_zero(Be16 checksum) noexcept { return checksum == 0 ? Be16(0xffff) : checksum; }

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
  if (bytes.size() < sizeof(VnetHeader) + ip_start) {
    return context_.drops->count_on(interface_, Drop::truncated_frame);
  }
  const MutableBytes frame = bytes.subspan(sizeof(VnetHeader));
  plan(load<VnetHeader>(bytes.data()), frame, frame.size());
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
  if (request_.segmentation == VnetHeader::none ? finish_checksum() : plan_segments()) {
    unread_ = front_.subspan(headers_size_);
  } else {
    context_.drops->count_on(interface_, Drop::bad_host_offload);
    end();
  }
}

bool Gso::finish_checksum() noexcept {
  if ((request_.flags & VnetHeader::needs_checksum) == 0) return true;
  const size_t field = size_t{request_.checksum_start} + request_.checksum_offset;
  if (field + sizeof(Be16) > front_.size()) return false;
  Checksum sum = add_payload({}, front_.subspan(request_.checksum_start), start_of(unread_chain_));
  for (const rte_mbuf* part = unread_chain_; part != nullptr; part = part->next) {
    sum = add_payload(sum, first_segment(part), start_of(part->next));
  }
  store(&front_[field], never_zero(sum.finish()));
  return true;
}

bool Gso::plan_segments() noexcept {
  const Bytes packet = front_.subspan(ip_start);
  const size_t packet_length = length_ - ip_start;
  const auto family = family_of(packet);
  const auto transport = find_transport(packet);
  if (!family || !transport || transport->is_fragment || length_of(packet) != packet_length ||
      (request_.flags & VnetHeader::needs_checksum) == 0 || request_.segment_size == 0 ||
      request_.checksum_start != ip_start + transport->offset) {
    return false;
  }
  size_t transport_header = sizeof(UdpHeader);
  if (request_.segmentation == VnetHeader::udp) {
    if (transport->protocol != ip_protocol::udp) return false;
  } else {
    const auto fitting = *family == Family::ipv4 ? VnetHeader::tcp_ipv4 : VnetHeader::tcp_ipv6;
    const auto tcp = read_at<TcpHeader>(packet, transport->offset);
    if (request_.segmentation != fitting || transport->protocol != ip_protocol::tcp || !tcp ||
        tcp->size() < sizeof(TcpHeader)) {
      return false;
    }
    transport_header = tcp->size();
  }
  headers_size_ = request_.checksum_start + transport_header;
  if (headers_size_ > std::min(front_.size(), longest_headers)) return false;
  sum_constant_fields();
  return true;
}

void Gso::sum_constant_fields() noexcept {
  const Bytes ip = front_.first(request_.checksum_start).subspan(ip_start);
  if (ip[0] >> 4 == 4) {
    ip_sum_ = Checksum().add(ip);
    subtract<uint16_t>(ip_sum_, &ip[offsetof(Ipv4Header, total_length)]);
    subtract<uint16_t>(ip_sum_, &ip[offsetof(Ipv4Header, identification)]);
    subtract<uint16_t>(ip_sum_, &ip[offsetof(Ipv4Header, checksum)]);
  }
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
    size_t size = length_ - headers_size_ - done_;
    if (headers_size_ != 0) size = std::min<size_t>(size, request_.segment_size);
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
  if (headers_size_ != 0) {
    rewrite_ip(data_of(frame) + ip_start, payload_size);
    rewrite_transport(data_of(frame) + request_.checksum_start, payload_size, sum);
  }
  return frame;
}

// These two read the super-packet's headers: reading back the copy would wait for its stores.
void Gso::rewrite_ip(uint8_t* header, size_t payload_size) const noexcept {
  const uint8_t* const original = &front_[ip_start];
  const size_t length = headers_size_ - ip_start + payload_size;
  if (original[0] >> 4 == 6) {
    return store(header + offsetof(Ipv6Header, payload_length), Be16(length - sizeof(Ipv6Header)));
  }
  constexpr size_t identification = offsetof(Ipv4Header, identification);
  Checksum sum = ip_sum_;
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
