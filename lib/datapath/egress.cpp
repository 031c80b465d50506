#include "datapath/egress.hpp"

#include "base/error.hpp"
#include "port/buffers.hpp"

namespace ipoib {
namespace {

struct HandedOff {
  rte_mbuf* packet;
  NextHop hop;
  uint64_t exit;
};

uint64_t bytes_in(Burst packets) noexcept {
  uint64_t bytes = 0;
  for (const rte_mbuf* packet : packets) bytes += packet->pkt_len;
  return bytes;
}

unsigned take(rte_ring* inbox, std::array<HandedOff, burst_size>& items) noexcept {
  return rte_ring_sc_dequeue_burst_elem(inbox, items.data(), sizeof(HandedOff), items.size(),
                                        nullptr);
}

}  // namespace

Inbox create_inbox(int socket) {
  Inbox inbox(rte_ring_create_elem(unique_name("ipoib_inbox").c_str(), sizeof(HandedOff),
                                   inbox_size, socket, RING_F_SC_DEQ));
  if (!inbox) throw Error("too little memory for a worker: reserve more hugepages, or raise -m");
  return inbox;
}

void Egress::flush() noexcept {
  for (const Exit exit : std::span(listed_).first(listed_count_)) {
    flush(exit);
    batches_[exit].listed = false;
  }
  listed_count_ = 0;
}

void Egress::flush(Exit exit) noexcept {
  Batch& batch = batches_[exit];
  const Burst packets(batch.packets.data(), std::exchange(batch.count, 0));
  if (!packets.empty()) dispatch(exit, packets, batch.hops.data(), bytes_in(packets));
}

void Egress::send(Exit exit, Burst packets, const NextHop* hops, uint64_t bytes) noexcept {
  if (batches_[exit].count != 0) flush(exit);
  dispatch(exit, packets, hops, bytes);
}

void Egress::dispatch(Exit exit, Burst packets, const NextHop* hops, uint64_t bytes) noexcept {
  const Outlet& outlet = outlets_[exit];
  if (outlet.queue == nullptr) [[unlikely]]
    return drops_.drop(packets, Drop::link_down);
  if (outlet.owner != worker_) return hand_off(outlet.owner, exit, packets, hops);
  if (!outlet.has_connections) return transmit(exit, packets, hops, bytes);

  const auto owner_of = [this](NextHop hop) { return hop.is_connected() ? hop.worker() : worker_; };
  while (!packets.empty()) {
    const unsigned owner = owner_of(hops[0]);
    size_t count = 1;
    while (count < packets.size() && owner_of(hops[count]) == owner) ++count;
    const Burst run = packets.first(count);
    if (owner == worker_) {
      transmit(exit, run, hops, bytes_in(run));
    } else {
      hand_off(owner, exit, run, hops);
    }
    packets = packets.subspan(count);
    hops += count;
  }
}

// A queue does not say which packets it dropped, so those are taken to be of average length.
void Egress::transmit(Exit exit, Burst packets, const NextHop* hops, uint64_t bytes) noexcept {
  if (observer_ != nullptr && exit < max_interfaces) [[unlikely]] {
    for (rte_mbuf* packet : packets) observer_->see(exit, Observer::Direction::out, packet);
  }
  const unsigned sent = outlets_[exit].queue->send(InterfaceId(exit), packets, hops);
  sent_[exit].packets.add(sent);
  sent_[exit].bytes.add(sent == packets.size() ? bytes : bytes * sent / packets.size());
}

void Egress::hand_off(unsigned owner, Exit exit, Burst packets, const NextHop* hops) noexcept {
  std::array<HandedOff, burst_size> items;
  rte_ring* inbox = inboxes_[owner].get();
  // A flood for the host must leave room for what is vital.
  const bool is_crowded = exit >= max_interfaces && rte_ring_free_count(inbox) < 2 * burst_size;
  unsigned count = 0;
  for (size_t i = 0; i < packets.size(); ++i) {
    if (is_crowded && (packets[i]->packet_type & kind_vital) == 0) {
      drops_.drop(packets[i], Drop::handoff_full);
    } else {
      items[count++] = {packets[i], hops[i], exit};
    }
  }
  const unsigned taken =
      rte_ring_mp_enqueue_burst_elem(inbox, items.data(), sizeof(HandedOff), count, nullptr);
  for (unsigned i = taken; i < count; ++i) drops_.drop(items[i].packet, Drop::handoff_full);
}

unsigned Egress::serve_inbox() noexcept {
  if (inboxes_.size() == 1) return 0;
  std::array<HandedOff, burst_size> items;
  unsigned total = 0;
  // Every other worker may add a burst for each turn of this one.
  for (unsigned count = burst_size; count == burst_size && total < inbox_size; total += count) {
    count = take(inboxes_[worker_].get(), items);
    for (const HandedOff& item : std::span(items).first(count)) {
      push(item.exit, item.packet, item.hop);
    }
  }
  return total;
}

void Egress::discard_inbox() noexcept {
  std::array<HandedOff, burst_size> items;
  while (const unsigned count = take(inboxes_[worker_].get(), items)) {
    for (const HandedOff& item : std::span(items).first(count)) {
      drops_.drop(item.packet, Drop::shutdown);
    }
  }
}

}  // namespace ipoib
