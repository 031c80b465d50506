#include "infiniband/soft/rings.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace ipoib::hca::soft {
namespace {

constexpr uint32_t unit_bytes = 16;
constexpr uint32_t units_per_block = MLX5_SEND_WQE_BB / unit_bytes;
constexpr uint32_t av_units = sizeof(mlx5_wqe_av) / unit_bytes;
constexpr uint32_t av_has_grh = 1U << 30;

uint32_t read_record(__be32* record) noexcept {
  return be32toh(std::atomic_ref(*record).load(std::memory_order_acquire));
}

void hand_over(uint8_t* cqe, uint8_t last_byte) noexcept {
  std::atomic_ref(cqe[offsetof(mlx5_cqe64, op_own)]).store(last_byte, std::memory_order_release);
}

void prefetch_for_writing(uintptr_t address) noexcept {
#ifdef __x86_64__
  // For DPDK's baseline CPU the builtin only prefetches for reading.
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(reinterpret_cast<const void*>(address), 1);
#endif
}

ibv_sge pointer_at(const uint8_t* segment) noexcept {
  const auto data = load<mlx5_wqe_data_seg>(segment);
  return {be64toh(data.addr), be32toh(data.byte_count), be32toh(data.lkey)};
}

uint8_t syndrome_of(ibv_wc_status status) noexcept {
  switch (status) {
    case IBV_WC_LOC_LEN_ERR: return MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR;
    case IBV_WC_LOC_PROT_ERR: return MLX5_CQE_SYNDROME_LOCAL_PROT_ERR;
    case IBV_WC_WR_FLUSH_ERR: return MLX5_CQE_SYNDROME_WR_FLUSH_ERR;
    case IBV_WC_REM_INV_REQ_ERR: return MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR;
    case IBV_WC_RETRY_EXC_ERR: return MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR;
    case IBV_WC_RNR_RETRY_EXC_ERR: return MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR;
    default: return MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
  }
}

}  // namespace

mlx5_wqe_av address_vector(const ibv_ah_attr& attributes) noexcept {
  mlx5_wqe_av vector{.stat_rate_sl = attributes.sl,
                     .fl_mlid = attributes.src_path_bits,
                     .rlid = htobe16(attributes.dlid)};
  if (attributes.is_global == 0) return vector;
  vector.tclass = attributes.grh.traffic_class;
  vector.hop_limit = attributes.grh.hop_limit;
  vector.grh_gid_fl = htobe32(av_has_grh | attributes.grh.flow_label);
  store(vector.rgid, attributes.grh.dgid);
  return vector;
}

uint8_t* RingMemory::allocate(size_t bytes) {
  lines_.resize((bytes + sizeof(Lines) - 1) / sizeof(Lines));
  return reinterpret_cast<uint8_t*>(lines_.data());
}

CqRing CqeWriter::lay_out(RingMemory& memory, uint32_t depth, uint32_t entry_size) {
  const uint32_t count = std::bit_ceil(depth + 1);
  uint8_t* entries = memory.allocate(size_t{count} * entry_size);
  for (size_t i = 1; i <= count; ++i) entries[i * entry_size - 1] = MLX5_CQE_INVALID << 4;
  return {entries, memory.record(), count, entry_size};
}

uint32_t CqeWriter::unread() const noexcept {
  return (produced_ - read_record(ring_.record)) & 0xffffff;
}

bool CqeWriter::is_full() noexcept {
  if (room_ == 0) room_ = ring_.count - std::min(ring_.count, unread());
  return room_ == 0;
}

uint8_t* CqeWriter::cqe(uint32_t position) const noexcept {
  return ring_.entries + size_t{(position & (ring_.count - 1)) + 1} * ring_.entry_size -
         sizeof(mlx5_cqe64);
}

void CqeWriter::begin_batch(uint32_t most) noexcept {
  withholds_next_ = true;
  for (uint32_t i = 0; i < most; ++i) prefetch_for_writing(uintptr_t(cqe(produced_ + i)));
}

const void* CqeWriter::end_batch() noexcept {
  withholds_next_ = false;
  if (withheld_ != nullptr) hand_over(withheld_, withheld_last_);
  return std::exchange(withheld_, nullptr);
}

const void* CqeWriter::write(const ibv_wc& completion, bool of_send, uint32_t user_index,
                             const Message* scattered) noexcept {
  // What an adapter leaves undefined is all ones, so that nobody comes to rely on it.
  mlx5_cqe64 entry;
  std::memset(&entry, 0xff, sizeof entry);
  entry.srqn_uidx = htobe32(user_index);
  entry.sop_drop_qpn = htobe32((of_send ? MLX5_OPCODE_SEND << 24 : 0) | completion.qp_num);
  entry.wqe_counter = htobe16(uint16_t(completion.wr_id));
  uint8_t last = (of_send ? MLX5_CQE_REQ : MLX5_CQE_RESP_SEND) << 4;
  if (completion.status != IBV_WC_SUCCESS) {
    last = (of_send ? MLX5_CQE_REQ_ERR : MLX5_CQE_RESP_ERR) << 4;
    reinterpret_cast<uint8_t*>(&entry)[offsetof(mlx5_err_cqe, syndrome)] =
        syndrome_of(completion.status);
  } else if (!of_send) {
    // Either bit says that there is a GRH.
    const uint32_t grh = (completion.wc_flags & IBV_WC_GRH) != 0 ? 1 + produced_ % 2 : 0;
    entry.slid = htobe16(completion.slid);
    entry.flags_rqpn = htobe32(grh << 28 | uint32_t{completion.sl} << 24 | completion.src_qp);
    entry.byte_cnt = htobe32(completion.byte_len);
  }

  uint8_t* const place = cqe(produced_);
  --room_;
  std::memcpy(place, &entry, offsetof(mlx5_cqe64, op_own));
  if (scattered != nullptr) {
    const bool is_short = scattered->length <= sizeof entry / 2;
    scattered->copy_to({is_short ? place : place - sizeof entry, scattered->length});
    last |= is_short ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
  }
  last |= (produced_++ & ring_.count) != 0 ? 1 : 0;
  if (std::exchange(withholds_next_, false)) {
    withheld_ = place;
    withheld_last_ = last;
  } else {
    hand_over(place, last);
  }
  return place;
}

SrqRing SrqReader::lay_out(RingMemory& memory, uint32_t depth, uint32_t segments) {
  const uint32_t count = std::bit_ceil(depth + 1);
  const uint32_t stride = std::bit_ceil((segments + 1) * unit_bytes);
  uint8_t* entries = memory.allocate(size_t{count} * stride);
  for (uint32_t i = 0; i + 1 < count; ++i) {
    store(entries + size_t{i} * stride, mlx5_wqe_srq_next_seg{.next_wqe_index = htobe16(i + 1)});
  }
  return {entries, memory.record(), stride, count - 1};
}

uint16_t SrqReader::unfetched() const noexcept { return read_record(ring_.record) - consumed_; }

bool SrqReader::can_fetch() noexcept {
  if (posted_ == consumed_) posted_ = uint16_t(read_record(ring_.record));
  return posted_ != consumed_;
}

uint16_t SrqReader::link_of(uint32_t index) const noexcept {
  return be16toh(load<mlx5_wqe_srq_next_seg>(wqe(index)).next_wqe_index);
}

void SrqReader::prefetch(uint32_t count, uint32_t offset, uint32_t length) const noexcept {
  count = std::min<uint32_t>(count, unfetched());
  // WQEs are mostly linked in order.
  for (uint32_t i = 0; i < count; ++i) __builtin_prefetch(wqe((next_ + i) & ring_.tail));
  for (uint32_t index = next_; count != 0 && index <= ring_.tail; --count, index = link_of(index)) {
    const uintptr_t start = pointer_at(wqe(index) + unit_bytes).addr + offset;
    for (uintptr_t line = start / 64; line <= (start + length - 1) / 64; ++line) {
      prefetch_for_writing(line * 64);
    }
  }
}

const ibv_sge* SrqReader::take(MisuseLog& misuses) noexcept {
  // The link is read with the WQE, so it must be valid by the time that the WQE is posted.
  for (; fetched_count_ < lookahead_ && can_fetch(); ++consumed_) {
    fetched_[fetched_count_++] = next_;
    next_ = link_of(next_);
    if (next_ > ring_.tail ||
        std::ranges::count(std::span(fetched_).first(fetched_count_), next_) != 0) {
      misuses.add("an SRQ's link to WQE {} is out of range, or leads to a posted one", next_);
      next_ = 0;
    }
  }
  if (fetched_count_ == 0) return nullptr;
  const size_t chosen = fetched_count_ == 1 ? 0 : dice_.next() % fetched_count_;
  const uint16_t index = std::exchange(fetched_[chosen], fetched_[fetched_count_ - 1]);
  --fetched_count_;

  uint32_t count = 0;
  for (; count < std::min(ring_.stride / unit_bytes - 1, most_wqe_segments); ++count) {
    cells_[count + 1] = pointer_at(wqe(index) + size_t{count + 1} * unit_bytes);
    if (cells_[count + 1].lkey == MLX5_INVALID_LKEY) break;
  }
  cells_[0] = {.addr = index, .length = count};
  return cells_.data();
}

SqRing SqReader::lay_out(RingMemory& memory, const ibv_qp_cap& cap, bool is_datagram) {
  const uint32_t inline_units = (cap.max_inline_data + 4 + unit_bytes - 1) / unit_bytes;
  const uint32_t units =
      1 + (is_datagram ? av_units : 0) + std::max(cap.max_send_sge, inline_units);
  const uint32_t count =
      std::bit_ceil((units + units_per_block - 1) / units_per_block * cap.max_send_wr);
  return {.blocks = memory.allocate(size_t{count} * MLX5_SEND_WQE_BB),
          .record = memory.record(),
          .count = count};
}

uint16_t SqReader::unread() const noexcept { return read_record(ring_.record) - index_; }

const uint8_t* SqReader::segment(uint32_t unit) const noexcept {
  const uint32_t place = (index_ * units_per_block + unit) & (ring_.count * units_per_block - 1);
  return ring_.blocks + size_t{place} * unit_bytes;
}

void SqReader::read(Wqe& out) noexcept {
  const auto control = load<mlx5_wqe_ctrl_seg>(segment(0));
  const uint32_t size = be32toh(control.qpn_ds) & 0xff;
  const uint32_t blocks = (size + units_per_block - 1) / units_per_block;
  const uint32_t header = is_datagram_ ? 1 + av_units : 1;
  last_start_ = load<uint64_t>(&control);
  out.request = {.wr_id = index_,
                 .sg_list = out.segments.data(),
                 .opcode = IBV_WR_SEND,
                 .send_flags = (control.fm_ce_se & MLX5_WQE_CTRL_CQ_UPDATE) != 0
                                   ? unsigned{IBV_SEND_SIGNALED}
                                   : 0};
  if (be32toh(control.opmod_idx_opcode) != (uint32_t{index_} << 8 | MLX5_OPCODE_SEND) ||
      Qpn{be32toh(control.qpn_ds) >> 8} != qpn_ || size <= header || blocks > unread() ||
      unread() > ring_.count) {
    out.fault = "has the wrong index, opcode, QPN or size";
    index_ += unread();
    return;
  }
  out.fault = read_data(header, size, out);
  if (is_datagram_) {
    mlx5_wqe_av vector;
    for (uint32_t i = 0; i < av_units; ++i) {
      std::memcpy(reinterpret_cast<uint8_t*>(&vector) + i * unit_bytes, segment(1 + i), unit_bytes);
    }
    if ((be32toh(vector.dqp_dct) & MLX5_EXTENDED_UD_AV) == 0) out.fault = "has a short address";
    out.request.wr.ud = {nullptr, be32toh(vector.dqp_dct), be32toh(vector.key.qkey.qkey)};
    out.address = {Lid{be16toh(vector.rlid)}, uint8_t(vector.stat_rate_sl & 0xf),
                   (be32toh(vector.grh_gid_fl) & av_has_grh) != 0, load<Gid>(vector.rgid)};
  }
  index_ += blocks;
}

// Returns the fault, if there is one.
const char* SqReader::read_data(uint32_t unit, uint32_t size, Wqe& out) const noexcept {
  const uint32_t first_word = be32toh(load<__be32>(segment(unit)));
  if ((first_word & MLX5_INLINE_SEG) != 0) {
    const uint32_t length = first_word & ~uint32_t{MLX5_INLINE_SEG};
    if (length > out.bytes.size() || unit + (length + 4 + unit_bytes - 1) / unit_bytes != size) {
      return "has inline data of another size than its own";
    }
    for (uint32_t i = 0; i < length; ++i) {
      out.bytes[i] = segment(unit + (i + 4) / unit_bytes)[(i + 4) % unit_bytes];
    }
    out.segments[0] = segment_of(Bytes(out.bytes).first(length));
    out.request.num_sge = 1;
    out.request.send_flags |= IBV_SEND_INLINE;
    return nullptr;
  }
  if (size - unit > out.segments.size()) return "has too many pointers";
  for (; unit < size; ++unit) {
    ibv_sge& pointer = out.segments[out.request.num_sge++] = pointer_at(segment(unit));
    if (pointer.length == 0) return "has an empty pointer, which means 2 GiB";
  }
  return nullptr;
}

bool SqReader::take_doorbell() const noexcept {
  return std::exchange(*ring_.doorbell, 0) == last_start_;
}

void SqReader::reset() noexcept {
  index_ = 0;
  std::atomic_ref(*ring_.record).store(0);
}

}  // namespace ipoib::hca::soft
