#include "xdp/xdp_socket.hpp"

#include <sys/mman.h>
#include <sys/socket.h>

#include <thread>

#include "base/error.hpp"
#include "base/time.hpp"
#include "device/buffers.hpp"

namespace ipoib {
namespace {

constexpr uint64_t xdp_frame_size = XSK_UMEM__DEFAULT_FRAME_SIZE;
// The kernel frees a queue some time after its last socket was closed.
constexpr int bind_attempts = 100;
constexpr Duration bind_pause = 20ms;

std::string_view remedy_for_xdp_socket(int error) {
  switch (error) {
    case EPERM: return "run as root, or with CAP_NET_RAW";
    case ENOBUFS: return "run with CAP_IPC_LOCK, or raise `ulimit -l`";
    case EBUSY: return "stop the program that has an AF_XDP socket there";
    case EAFNOSUPPORT: return "allow AF_XDP, and use a kernel built with CONFIG_XDP_SOCKETS";
    default: return "give the engine a NIC of its own, without share";
  }
}

}  // namespace

void XdpSocket::Unmap::operator()(uint8_t* start) const { munmap(start, size); }

XdpSocket::XdpSocket(const std::string& nic, uint32_t queue, Depths depths) : depths_(depths) {
  const size_t size = (depths.receive + depths.send) * xdp_frame_size;
  void* area = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (area == MAP_FAILED) throw Error("no memory for the frames of {}: {}", nic, error_text());
  frames_ = {static_cast<uint8_t*>(area), Unmap{size}};

  int error = open(nic, queue);
  for (int attempt = 1; error == EBUSY && attempt < bind_attempts; ++attempt) {
    std::this_thread::sleep_for(bind_pause);
    error = open(nic, queue);
  }
  if (error != 0) {
    throw Error("cannot open an AF_XDP socket on queue {} of {} ({}): {}", queue, nic,
                error_text(error), remedy_for_xdp_socket(error));
  }

  uint32_t index = 0;
  xsk_ring_prod__reserve(&fill_, depths.receive, &index);
  for (uint32_t i = 0; i < depths.receive; ++i) {
    *xsk_ring_prod__fill_addr(&fill_, index + i) = i * xdp_frame_size;
  }
  xsk_ring_prod__submit(&fill_, depths.receive);
  for (uint32_t i = 0; i < depths.send; ++i)
    spare_.push_back((depths.receive + i) * xdp_frame_size);
  spare_count_ = depths.send;
}

// Returns an errno, or 0.
int XdpSocket::open(const std::string& nic, uint32_t queue) {
  umem_.reset();
  // The kernel publishes the fill ring's consumer index lazily, so the ring is twice the size.
  const xsk_umem_config rings{.fill_size = 2 * depths_.receive,
                              .comp_size = std::max(depths_.send, 1U),
                              .frame_size = xdp_frame_size};
  xsk_umem* umem = nullptr;
  int result = xsk_umem__create(&umem, frames_.get(), frames_.get_deleter().size, &fill_,
                                &completed_, &rings);
  if (result != 0) return -result;
  umem_.reset(umem);

  const xsk_socket_config settings{.rx_size = depths_.receive,
                                   .tx_size = depths_.send,
                                   .libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
                                   .bind_flags = XDP_COPY};
  xsk_socket* socket = nullptr;
  result = xsk_socket__create(&socket, nic.c_str(), queue, umem, &received_,
                              depths_.send != 0 ? &to_send_ : nullptr, &settings);
  if (result == 0) socket_.reset(socket);
  return -result;
}

uint64_t XdpSocket::missed() const {
  xdp_statistics counts{};
  socklen_t size = sizeof counts;
  getsockopt(fd(), SOL_XDP, XDP_STATISTICS, &counts, &size);
  return counts.rx_dropped + counts.rx_ring_full;
}

bool XdpSocket::was_unbound() const {
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(fd(), SOL_SOCKET, SO_ERROR, &error, &size);
  return error == ENETDOWN;
}

unsigned XdpSocket::receive(Burst out, const QueueContext& context) noexcept {
  uint32_t first = 0;
  const uint32_t count = xsk_ring_cons__peek(&received_, out.size(), &first);
  if (count == 0) return 0;
  const bool has_buffers = rte_pktmbuf_alloc_bulk(context.pool, out.data(), count) == 0;
  if (!has_buffers) context.drops->count(Drop::no_buffer, count);

  uint32_t refill = 0;
  xsk_ring_prod__reserve(&fill_, count, &refill);
  for (uint32_t i = 0; i < count; ++i) {
    const xdp_desc frame = *xsk_ring_cons__rx_desc(&received_, first + i);
    if (has_buffers) {
      std::memcpy(data_of(out[i]), frames_.get() + frame.addr, frame.len);
      out[i]->pkt_len = out[i]->data_len = frame.len;
    }
    *xsk_ring_prod__fill_addr(&fill_, refill + i) = frame.addr & ~(xdp_frame_size - 1);
  }
  xsk_ring_cons__release(&received_, count);
  xsk_ring_prod__submit(&fill_, count);
  return has_buffers ? count : 0;
}

void XdpSocket::reclaim() noexcept {
  uint32_t first = 0;
  const uint32_t count = xsk_ring_cons__peek(&completed_, depths_.send, &first);
  for (uint32_t i = 0; i < count; ++i) {
    spare_[spare_count_++] = *xsk_ring_cons__comp_addr(&completed_, first + i);
  }
  xsk_ring_cons__release(&completed_, count);
}

unsigned XdpSocket::post(Burst frames) noexcept {
  reclaim();
  uint32_t first = 0;
  const uint32_t count =
      xsk_ring_prod__reserve(&to_send_, std::min<uint32_t>(frames.size(), spare_count_), &first);
  for (uint32_t i = 0; i < count; ++i) {
    const uint64_t place = spare_[--spare_count_];
    uint8_t* to = frames_.get() + place;
    for (const rte_mbuf* part = frames[i]; part != nullptr; part = part->next) {
      to = std::ranges::copy(first_segment(part), to).out;
    }
    *xsk_ring_prod__tx_desc(&to_send_, first + i) = {.addr = place, .len = frames[i]->pkt_len};
  }
  xsk_ring_prod__submit(&to_send_, count);
  return count;
}

bool XdpSocket::has_unsent() const noexcept {
  return std::atomic_ref(*to_send_.consumer).load(std::memory_order_relaxed) !=
         to_send_.cached_prod;
}

// A call sends a batch at most. It ends early at a frame that the NIC drops, with EBUSY.
unsigned XdpSocket::flush() noexcept {
  unsigned dropped = 0;
  for (unsigned calls = 0; calls < burst_size && has_unsent(); ++calls) {
    if (sendto(fd(), nullptr, 0, MSG_DONTWAIT, nullptr, 0) == 0 || errno != EBUSY) break;
    ++dropped;
  }
  return dropped;
}

}  // namespace ipoib
