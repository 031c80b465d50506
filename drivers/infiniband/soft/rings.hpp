#pragma once

#include <array>
#include <atomic>
#include <optional>
#include <vector>

#include "device/infiniband/rings.hpp"
#include "infiniband/soft/dice.hpp"
#include "infiniband/soft/evict.hpp"
#include "infiniband/soft/misuse_log.hpp"
#include "infiniband/soft/packet.hpp"

// The device's end of a ConnectX's rings: it reads WQEs and writes CQEs.
namespace ipoib::hca::soft {

inline constexpr uint32_t most_wqe_segments = 31;
inline constexpr uint32_t most_inline_bytes = 828;

mlx5_wqe_av address_vector(const ibv_ah_attr& attributes) noexcept;

// Zeroed, and aligned as libmlx5's is.
class RingMemory {
 public:
  uint8_t* allocate(size_t bytes);
  __be32* record() noexcept { return record_.data(); }

 private:
  struct alignas(128) Lines {
    std::array<uint8_t, 128> bytes;
  };

  std::vector<Lines> lines_;
  alignas(64) std::array<__be32, 2> record_{};
};

class CqeWriter {
 public:
  explicit CqeWriter(const CqRing& ring) : ring_(ring) {}
  // Makes a ring whose entries are all invalid.
  static CqRing lay_out(RingMemory& memory, uint32_t depth, uint32_t entry_size);

  uint32_t unread() const noexcept;
  uint32_t produced() const noexcept { return produced_; }
  // Before each write().
  bool is_full() noexcept;
  // The CQEs between these two become visible together. A worker on another core would otherwise
  // take each cache line just before it is written. The second returns the first CQE, if any.
  void begin_batch(uint32_t most) noexcept;
  const void* end_batch() noexcept;
  // The longest message of a connection that goes in the CQE, and not in its buffer.
  uint32_t scatter_limit() const noexcept { return ring_.entry_size / 2; }
  // `wr_id` is the WQE's index. Returns the CQE.
  const void* write(const ibv_wc& completion, bool of_send, uint32_t user_index,
                    const Message* scattered) noexcept;

 private:
  uint8_t* cqe(uint32_t position) const noexcept;

  CqRing ring_;
  uint32_t produced_ = 0;
  uint32_t room_ = 0;  // when the record was last read, less what has been written since
  bool withholds_next_ = false;
  uint8_t* withheld_ = nullptr;  // a CQE that lacks only its last byte
  uint8_t withheld_last_ = 0;
};

class SrqReader {
 public:
  // With `reorders`, it fetches a few WQEs ahead and fills them in any order, as an adapter may
  // when QPs share an SRQ.
  SrqReader(const SrqRing& ring, bool reorders, uint64_t seed)
      : ring_(ring), lookahead_(reorders ? fetched_.size() : 1), dice_(seed) {}
  static SrqRing lay_out(RingMemory& memory, uint32_t depth, uint32_t segments);

  uint32_t available() const noexcept { return unfetched() + fetched_count_; }
  // As ReceiveQueue::take().
  const ibv_sge* take(MisuseLog& misuses) noexcept;
  // Those bytes of the next buffers. A thread that plays the adapter for another core could not
  // keep a link's pace if it met its cache misses one at a time.
  void prefetch(uint32_t count, uint32_t offset, uint32_t length) const noexcept;

 private:
  uint16_t unfetched() const noexcept;
  bool can_fetch() noexcept;
  uint16_t link_of(uint32_t index) const noexcept;
  const uint8_t* wqe(uint32_t index) const noexcept {
    return ring_.entries + size_t{index} * ring_.stride;
  }

  SrqRing ring_;
  std::array<uint16_t, 4> fetched_{};
  uint32_t fetched_count_ = 0;
  uint32_t lookahead_;
  Dice dice_;
  uint16_t next_ = 0;
  uint16_t consumed_ = 0;
  uint16_t posted_ = 0;  // when the record was last read
  std::array<ibv_sge, most_wqe_segments + 1> cells_{};
};

class SqReader {
 public:
  // A WQE in the terms of verbs, but for its address handle. `wr_id` is its index.
  struct Wqe {
    ibv_send_wr request;
    Address address;
    std::array<ibv_sge, most_wqe_segments> segments;
    std::array<uint8_t, most_inline_bytes> bytes;
    const char* fault;  // null unless it is malformed
  };

  SqReader(const SqRing& ring, Qpn qpn, bool is_datagram)
      : ring_(ring), qpn_(qpn), is_datagram_(is_datagram) {}
  static SqRing lay_out(RingMemory& memory, const ibv_qp_cap& cap, bool is_datagram);

  // False once it has reached the doorbell record.
  bool has_next() const noexcept { return unread() != 0; }
  void read(Wqe& out) noexcept;
  // Whether the doorbell was rung, and for the last WQE read.
  bool take_doorbell() const noexcept;
  void reset() noexcept;

 private:
  uint16_t unread() const noexcept;
  // In units of 16 bytes from the start of the next WQE, going round.
  const uint8_t* segment(uint32_t unit) const noexcept;
  const char* read_data(uint32_t unit, uint32_t size, Wqe& out) const noexcept;

  SqRing ring_;
  Qpn qpn_;
  bool is_datagram_;
  uint16_t index_ = 0;
  uint64_t last_start_ = 0;
};

}  // namespace ipoib::hca::soft
