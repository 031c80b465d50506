#include "port/ipoib/receive_ring.hpp"

#include "base/error.hpp"

namespace ipoib {

ReceiveRing::ReceiveRing(hca::Hca& hca, ibv_pd& domain, const Shape& shape, rte_mempool* pool,
                         MemoryKeys keys)
    : shape_(shape),
      pool_(pool),
      keys_(std::move(keys)),
      data_offset_(sizeof(rte_mbuf) + rte_pktmbuf_priv_size(pool) + shape.offset),
      srq_(hca.create_srq(domain, shape.depth, segments_posted())),
      buffers_(size_t{shape.depth} * shape.segments + (shape.spill_bytes != 0 ? 1 : 0)),
      segments_(shape.segments == 1 ? size_t{burst_size} * segments_posted() : buffers_.size(),
                {.length = shape.segment_bytes}) {
  for (unsigned i = 0; i < burst_size; ++i) {
    requests_[i] = {
        .next = i + 1 < burst_size ? &requests_[i + 1] : nullptr,
        .sg_list = shape.segments == 1 ? &segments_[size_t{i} * segments_posted()] : nullptr,
        .num_sge = int(segments_posted())};
  }
  if (rte_pktmbuf_alloc_bulk(pool, buffers_.data(), buffers_.size()) != 0) {
    throw Error("too few free packet buffers for a receive ring of {}", buffers_.size());
  }
  if (shape.spill_bytes != 0) {
    ibv_sge spill{.length = shape.spill_bytes};
    describe(spill, buffers_.back());
    for (const ibv_recv_wr& request : requests_) request.sg_list[1] = spill;
  }
  for (uint32_t entry = 0; entry < shape.depth; ++entry) {
    stage(0, shape.id_tag + entry);
    if (post(1)) continue;
    srq_.reset();
    rte_pktmbuf_free_bulk(buffers_.data(), buffers_.size());
    throw Error("{} refuses to post receives", hca.identity().device);
  }
}

ReceiveRing::~ReceiveRing() {
  srq_.reset();
  rte_mempool_put_bulk(pool_, reinterpret_cast<void**>(buffers_.data()), buffers_.size());
}

void ReceiveRing::stage(unsigned index, uint64_t id) noexcept {
  ibv_recv_wr& request = requests_[index];
  request.wr_id = id;
  rte_mbuf** const entry = buffers(id);
  if (shape_.segments == 1) return describe(*request.sg_list, *entry);

  // An entry of several buffers keeps its list, as a message replaces only the first few.
  request.sg_list = &segments_[entry - buffers_.data()];
  for (uint32_t i = 0; i < shape_.segments; ++i) {
    if (request.sg_list[i].addr == reinterpret_cast<uintptr_t>(start_of(entry[i]))) break;
    describe(request.sg_list[i], entry[i]);
  }
}

void ReceiveRing::stage_singles(std::span<const ibv_wc> completions,
                                rte_mbuf* const* fresh) noexcept {
  // In locals, because the stores below could otherwise alias them.
  rte_mbuf** const buffers = buffers_.data();
  ibv_sge* segment = segments_.data();
  ibv_recv_wr* request = requests_.data();
  const uintptr_t offset = data_offset_;
  const size_t stride = segments_posted();
  KeyedRange range;
  for (const ibv_wc& completion : completions) {
    const uint64_t id = completion.wr_id;
    const uintptr_t address = reinterpret_cast<uintptr_t>(*fresh) + offset;
    if (!range.contains(address)) [[unlikely]]
      range = keys_.range_of(address);
    buffers[id] = *fresh++;
    (request++)->wr_id = id;
    segment->addr = address;
    segment->lkey = range.key;
    segment += stride;
  }
}

bool ReceiveRing::post(unsigned count) noexcept {
  if (count == 0) return true;
  ibv_recv_wr* const rest = std::exchange(requests_[count - 1].next, nullptr);
  ibv_recv_wr* refused = nullptr;
  const int error = ibv_post_srq_recv(srq_.get(), requests_.data(), &refused);
  requests_[count - 1].next = rest;
  return error == 0;
}

}  // namespace ipoib
