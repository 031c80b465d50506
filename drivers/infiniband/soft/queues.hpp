#pragma once

#include <infiniband/verbs.h>

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "base/counter.hpp"
#include "infiniband/soft/bell.hpp"
#include "infiniband/soft/cq_channel.hpp"
#include "infiniband/soft/rings.hpp"
#include "infiniband/soft/subnet.hpp"

// The objects behind the verbs. Locks are taken in this order: a gate, a receive queue, a CQ.
namespace ipoib::hca::soft {

struct Region {
  uint64_t start = 0;
  uint64_t length = 0;
  uint32_t key = 0;

  bool covers(const ibv_sge& segment) const noexcept {
    const uint64_t offset = segment.addr - start;
    return segment.lkey == key && offset < length && offset + segment.length <= length;
  }
};

// One opening of a port.
struct Device : ibv_context {
  static constexpr uint32_t key_index_mask = 0xffff;

  Device(Subnet& on, Port& at);

  Region region(uint32_t key) const noexcept {
    const uint32_t index = key & key_index_mask;
    return index < regions.size() ? regions[index] : Region{};
  }
  // Counts a misuse if not.
  bool is_registered(const ibv_sge& segment) const noexcept;

  Subnet& subnet;
  Port& port;
  std::vector<Region> regions;
  bool vanished = false;
  alignas(64) Bell bell;
};

inline Device& device_of(const auto& object) { return *static_cast<Device*>(object.context); }

struct Cq;

struct alignas(64) Domain : ibv_pd {
  SpinLock gate;
  uint32_t queue_count = 0;
  std::vector<Cq*> cqs;
  std::vector<Qp*> ring_senders;
  alignas(64) uint64_t doorbell = 0;  // which its QPs share
};

// Kept after it is destroyed, with a null context, so that a late use is seen and harmless.
struct Ah : ibv_ah {
  Address address;
  mlx5_wqe_av vector;
};

// Posted receives, of an SRQ or of one QP.
struct alignas(64) ReceiveQueue {
  ReceiveQueue(uint32_t most_requests, uint32_t most_segments);

  int post(ibv_recv_wr* request, ibv_recv_wr** refused, MisuseLog& misuses) noexcept;
  // These two need the lock.
  uint32_t available() const noexcept { return ring ? ring->available() : tail - head; }
  // Null if there is none. The first cell has the wr_id as its address, and as its length how many
  // follow.
  const ibv_sge* take(MisuseLog& misuses) noexcept;
  ibv_sge* entry(uint32_t position) const noexcept {
    return &cells[size_t{position & mask} * (segments + 1)];
  }

  SpinLock lock;
  uint32_t head = 0;
  uint32_t tail = 0;
  uint32_t depth;
  uint32_t segments;
  uint32_t mask;
  std::unique_ptr<ibv_sge[]> cells;
  std::optional<SrqReader> ring;  // in their place
};

struct Srq : ibv_srq {
  Srq(uint32_t depth, uint32_t segments) : ibv_srq{}, queue(depth, segments) {}

  ReceiveQueue queue;
  RingMemory memory;
  uint32_t qp_count = 0;
};

// What the device writes for a message that it receives.
enum class Writes : uint8_t {
  garbage_too,  // in the place of a GRH that is not there
  payload,
  evicted,  // the payload, and neither it nor its CQE stays in a cache
};

struct Completion {
  ibv_wc wc;
  Qp* sender;        // null for a receive
  uint32_t retires;  // the sender's slots up to here
};

struct alignas(64) Cq : ibv_cq {
  Cq(Domain& in, uint32_t depth);

  // False if it is broken, or has just overrun.
  bool push(const Qp& of, const Completion& completion, const Message* scattered = nullptr,
            Writes writes = Writes::payload) noexcept;
  uint32_t unread() noexcept;
  int pop(int count, ibv_wc* out) noexcept;
  void discard(Qpn qpn) noexcept;
  // Under the lock. `is_behind`: it has completions that the request has not seen.
  void arm(bool is_behind) noexcept;
  void fail() noexcept;

  Domain& domain;
  SpinLock lock;
  std::atomic<uint32_t> head{0};
  std::atomic<uint32_t> tail{0};
  uint32_t mask;
  std::unique_ptr<Completion[]> entries;
  std::optional<CqeWriter> ring;  // in their place
  RingMemory memory;
  std::optional<CqChannel> events;
  uint64_t arm_doorbell = 0;
  std::atomic<bool> broken{false};
  std::atomic<bool> has_event{false};
  uint32_t qp_count = 0;

  // The work that polling does in the device's place, under the gate.
  std::atomic<bool> has_generators{false};
  std::atomic<bool> has_waiting_sends{false};
  std::vector<Qp*> generators;
  size_t next_generator = 0;
  std::vector<Qp*> rc_senders;
};

// A Source, packed.
struct Generator {
  struct Entry {
    uint32_t offset;
    uint32_t length;
    Qpn source_qpn;
    Qpn destination;
    Lid source_lid;
  };

  explicit Generator(const Source& source);

  std::vector<Entry> entries;
  std::vector<uint32_t> order;
  std::vector<uint8_t> bytes;
  uint32_t most_copied;
  Writes writes;
  uint32_t next = 0;
  uint64_t remaining;
};

// The sends of an RC QP that wait for the peer, by slot.
struct Backlog {
  Backlog(uint32_t slots, const ibv_qp_cap& cap);
  void keep(uint32_t slot, const ibv_send_wr& request, const Message& message) noexcept;

  uint32_t segments_each;
  uint32_t inline_each;
  std::unique_ptr<ibv_send_wr[]> requests;
  std::unique_ptr<ibv_sge[]> segments;
  std::unique_ptr<uint8_t[]> inline_bytes;
};

struct alignas(64) Qp : ibv_qp {
  Qp(Domain& in, Qpn number, const ibv_qp_init_attr& attributes);

  Qpn qpn() const noexcept { return Qpn{qp_num}; }
  bool is_reliable() const noexcept { return qp_type == IBV_QPT_RC; }
  Pkey pkey() const noexcept { return device_of(*this).port.pkeys[pkey_index]; }
  Cq& send_completions() const noexcept { return *static_cast<Cq*>(send_cq); }
  Cq& receive_completions() const noexcept { return *static_cast<Cq*>(recv_cq); }
  ReceiveQueue& receives() noexcept { return own_receives ? *own_receives : shared()->queue; }
  Srq* shared() const noexcept { return static_cast<Srq*>(srq); }
  bool can_receive() const noexcept {
    const ibv_qp_state seen = actual_state;
    return seen >= IBV_QPS_RTR && seen < IBV_QPS_ERR;
  }

  void raise(ibv_event_type event) noexcept;
  // Enters ERR and flushes its own receives. Hold no receive queue's or CQ's lock.
  void stop() noexcept;
  // The same, on the device's initiative.
  void fail() noexcept;
  void flush_receives() noexcept;
  void reset() noexcept;

  Domain& domain;
  ibv_qp_cap cap;
  bool signals_all;
  // `state` is only what the user last asked for.
  std::atomic<ibv_qp_state> actual_state{IBV_QPS_RESET};
  std::atomic<uint32_t> events{0};  // a bit for each ibv_event_type
  uint16_t pkey_index = 0;
  uint32_t qkey = 0;
  bool stuck = false;
  std::optional<ReceiveQueue> own_receives;
  std::optional<Generator> generator;

  // The send queue, under the gate of its CQ's domain. Slots count up for ever.
  uint32_t slot_mask;
  uint32_t posted = 0;
  uint32_t waiting = 0;  // the newest posts, not yet carried out
  std::atomic<uint32_t> retired{0};
  std::unique_ptr<const ibv_ah*[]> handles;  // of a UD QP, by slot
  std::optional<SqReader> ring;
  RingMemory memory;
  uint32_t user_index = 0;  // by which libmlx5 finds the QP of a CQE
  uint32_t since_sample = 0;
  Dice dice;
  Counter sunk;
  Counter generated;

  // RC only.
  std::optional<Backlog> backlog;
  Address peer;
  Qpn peer_qpn{};
  uint16_t path_mtu = 0;
  uint32_t send_psn = 0;
  uint32_t expected_psn = 0;  // only its peer touches this and the next
  bool established = false;
  uint8_t ack_timeout = 0;
  uint8_t retries = 0;
  uint8_t rnr_retries = 0;
  std::optional<Instant> give_up;
  Instant resend_at{};  // after an RNR NAK
};

// Does the work that waits for a poll of the CQ, of `count` completions at most.
void prepare_poll(Cq& cq, uint32_t count) noexcept;

// Hardware defines nothing else in a failed completion.
ibv_wc failed_completion(const Qp& qp, uint64_t wr_id, ibv_wc_status status) noexcept;

}  // namespace ipoib::hca::soft
