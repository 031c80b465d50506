#include "port/host/segmenter.hpp"

#include <algorithm>

#include "port/buffers.hpp"
#include "wire/ip.hpp"

namespace ipoib {
namespace {

constexpr size_t ip_start = sizeof(EthernetHeader);
constexpr size_t longest_headers = 512;  // they must fit the first buffer
constexpr uint8_t congestion_window_reduced = 0x80;

// To UDP, 0 means that there is no checksum. To the others, the two are the same.
Be16 never_zero(Be16 checksum) noexcept { return checksum == 0 ? Be16(0xffff) : checksum; }

template <typename Field>
void increase(uint8_t* field, size_t amount) noexcept {
  store(field, Field(load<Field>(field) + amount));
}

}  // namespace

void Segmenter::begin(MutableBytes bytes) noexcept {
  if (bytes.size() < sizeof(VnetHeader) + ip_start) {
    return context_.drops->count(Drop::truncated_frame);
  }
  request_ = load<VnetHeader>(bytes.data());
  request_.segmentation &= ~VnetHeader::ecn_flag;
  frame_ = bytes.subspan(sizeof(VnetHeader));
  headers_size_ = 0;
  done_ = 0;
  if (request_.segmentation == VnetHeader::none ? finish_checksum() : plan_segments()) return;
  frame_ = {};
  context_.drops->count(Drop::bad_host_offload);
}

bool Segmenter::finish_checksum() noexcept {
  if ((request_.flags & VnetHeader::needs_checksum) == 0) return true;
  const size_t field = size_t{request_.checksum_start} + request_.checksum_offset;
  if (field + sizeof(Be16) > frame_.size()) return false;
  const Checksum sum = add_payload({}, frame_.subspan(request_.checksum_start));
  store(&frame_[field], never_zero(sum.finish()));
  return true;
}

bool Segmenter::plan_segments() noexcept {
  const Bytes packet = frame_.subspan(ip_start);
  const auto family = family_of(packet);
  const auto transport = find_transport(packet);
  if (!family || !transport || transport->is_fragment || length_of(packet) != packet.size() ||
      (request_.flags & VnetHeader::needs_checksum) == 0 || request_.segment_size == 0 ||
      request_.checksum_start != ip_start + transport->offset) {
    return false;
  }
  size_t transport_header = sizeof(UdpHeader);
  if (request_.segmentation == VnetHeader::udp) {
    if (transport->protocol != ip_protocol::udp) return false;
    request_.checksum_offset = offsetof(UdpHeader, checksum);
  } else {
    const auto fitting = *family == Family::ipv4 ? VnetHeader::tcp_ipv4 : VnetHeader::tcp_ipv6;
    const auto tcp = read_at<TcpHeader>(packet, transport->offset);
    if (request_.segmentation != fitting || transport->protocol != ip_protocol::tcp || !tcp ||
        tcp->size() < sizeof(TcpHeader)) {
      return false;
    }
    transport_header = tcp->size();
    request_.checksum_offset = offsetof(TcpHeader, checksum);
  }
  headers_size_ = request_.checksum_start + transport_header;
  if (headers_size_ > std::min(frame_.size(), longest_headers)) return false;

  // The kernel's own sum is right even where a routing header hides the final destination.
  const auto seed = load<Be16>(&frame_[request_.checksum_start + request_.checksum_offset]);
  const Be16 minus_length = uint16_t(~(packet.size() - transport->offset));
  pseudo_header_ = Checksum().add(bytes_of(seed)).add(bytes_of(minus_length));
  return true;
}

unsigned Segmenter::take(Burst out) noexcept {
  unsigned count = 0;
  while (!is_empty() && count < out.size()) {
    Bytes payload = frame_.subspan(headers_size_ + done_);
    if (headers_size_ != 0 && payload.size() > request_.segment_size) {
      payload = payload.first(request_.segment_size);
    }
    if (rte_mbuf* frame = make_segment(payload)) {
      out[count++] = frame;
    } else {
      context_.drops->count(Drop::no_buffer);
    }
    done_ += payload.size();
    if (headers_size_ + done_ == frame_.size()) frame_ = {};
  }
  return count;
}

rte_mbuf* Segmenter::make_segment(Bytes payload) const noexcept {
  rte_mbuf* frame = make_packet(frame_.first(headers_size_), context_.pool);
  if (frame == nullptr || !append(frame, payload, context_.pool)) {
    rte_pktmbuf_free(frame);
    return nullptr;
  }
  if (headers_size_ != 0) rewrite(data_of(frame), payload);
  return frame;
}

void Segmenter::rewrite(uint8_t* headers, Bytes payload) const noexcept {
  uint8_t* const ip = headers + ip_start;
  if (ip[0] >> 4 == 4) {
    increase<Be16>(ip + offsetof(Ipv4Header, identification), done_ / request_.segment_size);
  }
  finish_ip_header(ip, headers_size_ - ip_start + payload.size());

  const MutableBytes transport(headers + request_.checksum_start, headers + headers_size_);
  const Be16 length = uint16_t(transport.size() + payload.size());
  if (request_.segmentation == VnetHeader::udp) {
    store(&transport[offsetof(UdpHeader, length)], length);
  } else {
    increase<Be32>(&transport[offsetof(TcpHeader, sequence)], done_);
    uint8_t& flags = transport[offsetof(TcpHeader, flags)];
    if (done_ != 0) flags &= ~congestion_window_reduced;
    if (headers_size_ + done_ + payload.size() != frame_.size()) {
      flags &= ~(TcpHeader::fin | TcpHeader::psh);
    }
  }
  store(&transport[request_.checksum_offset], length);
  const Be16 checksum = add_payload(Checksum(pseudo_header_).add(transport), payload).finish();
  store(&transport[request_.checksum_offset],
        request_.segmentation == VnetHeader::udp ? never_zero(checksum) : checksum);
}

}  // namespace ipoib
