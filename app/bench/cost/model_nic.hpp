#pragma once

#include <rte_mbuf.h>

#include <array>
#include <vector>

#include "base/handle.hpp"
#include "protocol/wire/bytes.hpp"

struct rte_eth_dev;      // NOLINT(readability-identifier-naming): DPDK's
struct rte_vdev_device;  // NOLINT(readability-identifier-naming): DPDK's

// net_model: an Ethernet driver with descriptor rings, which does what a vector PMD does. Its
// device runs only when it is called, so that it can be left out of the time. The gateway, l3fwd
// and testpmd are all measured on it.
namespace ipoib::bench::cost {

// So many packets wait at the start of each timed section.
inline constexpr uint32_t section_packets = 128;

// Frames, played in a cycle.
struct Frames {
  struct Entry {
    uint32_t offset;
    uint16_t stored;  // the rest of its buffer is left as it is
    uint16_t length;
  };

  void add(Bytes start, size_t length) {
    entries.push_back({uint32_t(bytes.size()), uint16_t(start.size()), uint16_t(length)});
    bytes.insert(bytes.end(), start.begin(), start.end());
  }

  std::vector<Entry> entries;
  std::vector<uint8_t> bytes;
  std::vector<uint32_t> order;  // of entries
  size_t next = 0;
  bool cold = false;  // what the device writes is not left in any cache
};

// A receive and a send queue.
class alignas(64) ModelQueue : Pinned {
 public:
  static constexpr uint32_t depth = 1024;

  // The driver's side.
  bool start(uint16_t port, rte_mempool* pool, bool frees_fast) noexcept;
  void stop() noexcept;
  uint16_t receive(rte_mbuf** frames, uint16_t room) noexcept;
  uint16_t send(rte_mbuf** frames, uint16_t count) noexcept;

  // The device's side. It delivers up to `count` frames, and says how many.
  uint32_t deliver(Frames& frames, uint32_t count) noexcept;
  // Shows each frame that was sent since the last call.
  void drain(const auto& see) {
    for (; drained_ != send_doorbell_; ++drained_) {
      const SendDescriptor& sent = send_ring_[drained_ % depth];
      see(Bytes(sent.data, sent.length));
    }
  }

 private:
  // The driver writes the buffer's address, and the device overwrites that.
  union alignas(16) ReceiveDescriptor {
    struct {
      uint8_t* data;
      uint64_t zero;
    } posted;
    struct {
      uint32_t packet_type;
      uint32_t length;
      uint32_t first_length;
      uint32_t done;
    } filled;
  };
  struct alignas(16) SendDescriptor {
    const uint8_t* data;
    uint64_t length;
  };

  void post(uint32_t first, uint32_t count) noexcept;
  void free_sent() noexcept;

  std::array<ReceiveDescriptor, depth> receive_ring_{};
  std::array<SendDescriptor, depth> send_ring_{};
  std::array<rte_mbuf*, depth> receive_buffers_{};
  std::array<rte_mbuf*, depth> send_buffers_{};
  rte_mempool* pool_ = nullptr;
  uint32_t data_offset_ = 0;
  std::array<uint64_t, 2> rearm_{};
  bool frees_fast_ = false;
  uint32_t received_ = 0;
  uint32_t delivered_ = 0;
  uint32_t send_doorbell_ = 0;
  uint32_t drained_ = 0;
  uint32_t freed_ = 0;
};

// Null unless the port is a started net_model.
ModelQueue* model_queue(uint16_t port, uint16_t index);
// For a driver that wraps this one. Null on failure. The caller finishes the probe.
rte_eth_dev* create_model_device(rte_vdev_device* vdev);

// Under --no-huge, moves DPDK's memory onto transparent hugepages, as it would be in service. No
// other thread may be using it.
void use_transparent_hugepages();

}  // namespace ipoib::bench::cost
