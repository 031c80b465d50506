#include "xdp/xdp_queue.hpp"

#include <rte_cycles.h>

#include "device/buffers.hpp"
#include "offload/partial_checksum.hpp"

namespace ipoib {

XdpQueue::XdpQueue(QueueContext context, const Framer& framer, bool is_veth)
    : context_(context), framer_(framer), is_veth_(is_veth), pacer_(rte_get_tsc_hz()) {}

void XdpQueue::add(XdpSocket& socket) noexcept {
  const unsigned count = count_.load(std::memory_order_relaxed);
  sockets_[count] = &socket;
  count_.store(count + 1, std::memory_order_release);
}

void XdpQueue::receive(PacketBurst& burst) noexcept {
  // What a busy NIC would not take waits in the ring.
  if (sockets_[0]->has_unsent() && pacer_.is_due(rte_rdtsc())) flush();

  const unsigned sockets = count_.load(std::memory_order_acquire);
  unsigned count = 0;
  for (unsigned visited = 0; visited < sockets && count < burst_size; ++visited) {
    count += sockets_[next_]->receive({burst.mbufs.data() + count, burst_size - count}, context_);
    if (++next_ == sockets) next_ = 0;
  }
  for (unsigned i = 0; is_veth_ && i < count; ++i) {
    finish_checksum_if_partial(first_segment(burst.mbufs[i]));
  }
  burst.count = count;
  framer_.strip(burst, context_);
}

PacketMask XdpQueue::send(PacketBurst& burst) noexcept {
  const PacketMask framed = framer_.prepend(burst, context_, {UINT16_MAX});
  const Burst frames(burst.mbufs.data(), std::popcount(framed));
  const unsigned posted = sockets_[0]->post(frames);
  burst.count_dropped(framed ^ first_of(framed, posted), *context_.drops, Drop::send_queue_full);
  free_packets(frames);
  return first_of(framed, posted - std::min(posted, flush()));
}

void XdpQueue::before_sleep(Sleep& sleep) noexcept {
  auto sockets = std::span(sockets_).first(count_.load(std::memory_order_acquire));
  // poll() on that socket would send too, and nobody would count what the NIC dropped.
  if (sockets[0]->has_unsent()) {
    sleep.poll_within();
    sockets = sockets.subspan(1);
  }
  for (const XdpSocket* socket : sockets) sleep.wake_on(socket->fd());
}

unsigned XdpQueue::flush() noexcept {
  const unsigned dropped = sockets_[0]->flush();
  context_.drops->count(Drop::send_failed, dropped);
  sockets_[0]->has_unsent() ? pacer_.found_nothing(rte_rdtsc()) : pacer_.expect_packets();
  return dropped;
}

}  // namespace ipoib
