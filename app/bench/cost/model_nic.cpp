#include "bench/cost/model_nic.hpp"

#include <rte_eal.h>
#include <rte_ether.h>
#include <rte_memory.h>
#include <sys/mman.h>

#include "device/mbuf_layout.hpp"
#include "infiniband/soft/evict.hpp"

namespace ipoib::bench::cost {
namespace {

constexpr uint32_t free_threshold = 32;

uint32_t packet_type_of(const uint8_t* frame) noexcept {
  const uint16_t type = load<Be16>(frame + offsetof(rte_ether_hdr, ether_type));
  if (type == RTE_ETHER_TYPE_IPV4) return RTE_PTYPE_L2_ETHER | RTE_PTYPE_L3_IPV4;
  return RTE_PTYPE_L2_ETHER | (type == RTE_ETHER_TYPE_IPV6 ? RTE_PTYPE_L3_IPV6 : 0);
}

}  // namespace

bool ModelQueue::start(uint16_t port, rte_mempool* pool, bool frees_fast) noexcept {
  if (rte_pktmbuf_alloc_bulk(pool, receive_buffers_.data(), depth) != 0) return false;
  pool_ = pool;
  data_offset_ = buffer_offset(pool) + RTE_PKTMBUF_HEADROOM;
  receive_buffers_[0]->port = port;
  rearm_ = {load<uint64_t>(rearm_and_flags(receive_buffers_[0])), RTE_MBUF_F_RX_IP_CKSUM_GOOD};
  frees_fast_ = frees_fast;
  post(0, depth);
  return true;
}

void ModelQueue::stop() noexcept {
  if (pool_ == nullptr) return;
  rte_mempool_put_bulk(std::exchange(pool_, nullptr),
                       reinterpret_cast<void**>(receive_buffers_.data()), depth);
  for (; freed_ != send_doorbell_; ++freed_) rte_pktmbuf_free(send_buffers_[freed_ % depth]);
}

inline void ModelQueue::post(uint32_t first, uint32_t count) noexcept {
  const size_t offset = data_offset_;
  for (size_t i = first; i < first + count; ++i) {
    receive_ring_[i].posted = {beyond_mbuf(receive_buffers_[i], offset), 0};
  }
}

uint16_t ModelQueue::receive(rte_mbuf** frames, uint16_t room) noexcept {
  const uint32_t first = received_ % depth;
  const ReceiveDescriptor* const ring = &receive_ring_[first];
  rte_mbuf** const buffers = &receive_buffers_[first];
  uint32_t count = std::min<uint32_t>(room, depth - first);
  if (ring[0].filled.done == 0) return 0;
  // They complete in order.
  if (ring[count - 1].filled.done == 0) {
    for (count = 1; ring[count].filled.done != 0;) ++count;
  }
  const std::array<uint64_t, 2> rearm = rearm_;
  for (size_t i = 0; i < count; ++i) {
    rte_mbuf* const frame = frames[i] = buffers[i];
    store(rearm_and_flags(frame), rearm);
    store(receive_fields(frame), ring[i]);
  }
  if (rte_mempool_get_bulk(pool_, reinterpret_cast<void**>(buffers), count) != 0) return 0;
  post(first, count);
  received_ += count;
  return count;
}

inline void ModelQueue::free_sent() noexcept {
  for (; drained_ - freed_ >= free_threshold; freed_ += free_threshold) {
    rte_mbuf** const sent = &send_buffers_[freed_ % depth];
    if (frees_fast_) {
      rte_mempool_put_bulk(sent[0]->pool, reinterpret_cast<void**>(sent), free_threshold);
    } else {
      rte_pktmbuf_free_bulk(sent, free_threshold);
    }
  }
}

uint16_t ModelQueue::send(rte_mbuf** frames, uint16_t count) noexcept {
  free_sent();
  uint32_t next = send_doorbell_;
  count = std::min<uint32_t>(count, depth - (next - freed_));
  for (size_t i = 0; i < count; ++i, ++next) {
    rte_mbuf* const frame = send_buffers_[next % depth] = frames[i];
    send_ring_[next % depth] = {rte_pktmbuf_mtod(frame, const uint8_t*), frame->data_len};
  }
  send_doorbell_ = next;
  rte_wmb();
  return count;
}

uint32_t ModelQueue::deliver(Frames& frames, uint32_t count) noexcept {
  count = frames.order.empty() ? 0 : std::min(count, depth - (delivered_ - received_));
  for (uint32_t i = 0; i < count; ++i) {
    const Frames::Entry& frame = frames.entries[frames.order[frames.next]];
    if (++frames.next == frames.order.size()) frames.next = 0;
    ReceiveDescriptor& descriptor = receive_ring_[delivered_++ % depth];
    uint8_t* const data = descriptor.posted.data;
    std::memcpy(data, &frames.bytes[frame.offset], frame.stored);
    descriptor.filled = {packet_type_of(&frames.bytes[frame.offset]), frame.length, frame.length,
                         1};
    if (!frames.cold) continue;
    hca::soft::evict(data, frame.stored);
    if (delivered_ % 4 == 0) hca::soft::evict(&descriptor, sizeof descriptor);
  }
  return count;
}

void use_transparent_hugepages() {
  if (rte_eal_has_hugepages() != 0) return;
  // EAL's is a shared mapping, which the kernel does not give hugepages by default.
  const auto replace = [](const rte_memseg_list* list, void* /*nothing*/) {
    constexpr size_t huge = size_t{2} << 20;
    auto* const end =
        static_cast<uint8_t*>(RTE_PTR_ALIGN_FLOOR(RTE_PTR_ADD(list->base_va, list->len), huge));
    for (auto* page = static_cast<uint8_t*>(RTE_PTR_ALIGN_CEIL(list->base_va, huge)); page < end;
         page += huge) {
      const std::vector<uint8_t> contents(page, page + huge);
      if (mmap(page, huge, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
               0) != page) {
        rte_exit(EXIT_FAILURE, "cannot map DPDK's memory again\n");
      }
      madvise(page, huge, MADV_HUGEPAGE);
      std::ranges::copy(contents, page);
    }
    return 0;
  };
  rte_memseg_list_walk_thread_unsafe(replace, nullptr);
}

}  // namespace ipoib::bench::cost
