#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <optional>

#include "datapath/arena.hpp"
#include "datapath/host_macs.hpp"
#include "datapath/rcu.hpp"
#include "device/queue.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib {

// An address on a link: a host, a router or a multicast group.
struct alignas(32) Neighbour {
  IpAddress address;
  std::atomic<NextHop> hop;
  std::atomic<uint32_t> next;  // in its bucket
  InterfaceId interface;
  mutable std::atomic<bool> used;
  std::atomic<uint16_t> incarnation;  // tells a lease that the record is now another's

  // `interface` and `used` by one load.
  struct State {
    InterfaceId interface() const noexcept { return InterfaceId(word); }
    uint8_t used() const noexcept { return word >> 8; }

    uint16_t word;
  };
  State state() const noexcept {
    static_assert(offsetof(Neighbour, interface) % 2 == 0 &&
                  offsetof(Neighbour, used) == offsetof(Neighbour, interface) + 1);
    using Word [[gnu::may_alias]] = uint16_t;
    return {__atomic_load_n(reinterpret_cast<const Word*>(&interface), __ATOMIC_RELAXED)};
  }

  // The address as its two halves lie in memory.
  bool is_at(uint64_t high, uint64_t low) const noexcept {
    return load<uint64_t>(&address.bytes[8]) == low && load<uint64_t>(address.bytes.data()) == high;
  }

  // Reads first, so that workers do not fight over the line.
  void mark_used() const noexcept {
    if (!used.load(std::memory_order_relaxed)) [[unlikely]]
      used.store(true, std::memory_order_relaxed);
  }
};
static_assert(sizeof(Neighbour) == 32);

// Routes name a neighbour by its index; on-link destinations find theirs by hash.
class NeighbourTable : Pinned {
 public:
  static constexpr uint32_t capacity = 1 << 19;

  struct Reader {
    const Neighbour* records;
    const std::atomic<uint32_t>* buckets;
    uint64_t seed;

    // Consecutive addresses get consecutive buckets, so a subnet takes few cache lines.
    const std::atomic<uint32_t>& bucket(InterfaceId interface, uint64_t high,
                                        uint64_t low) const noexcept {
      const uint32_t last_bytes = __builtin_bswap32(uint32_t(low >> 32));
      const uint64_t rest = high * seed + (uint64_t{uint32_t(low)} << 20) + (last_bytes >> 12) +
                            (uint64_t{interface} << 52);
      return buckets[((rest * seed >> (64 - bucket_bits)) + last_bytes) & (bucket_count - 1)];
    }
    // Record 0 if it is unknown.
    const Neighbour& record_of(InterfaceId interface, uint64_t high, uint64_t low) const noexcept {
      const auto matches = [&](const Neighbour& record) {
        return record.is_at(high, low) && record.interface == interface;
      };
      const Neighbour* record =
          &records[bucket(interface, high, low).load(std::memory_order_acquire)];
      while (!matches(*record) && record != records) [[unlikely]] {
        record = &records[record->next.load(std::memory_order_acquire)];
      }
      return *record;
    }
    // 0 if it is unknown.
    uint32_t find(InterfaceId interface, const IpAddress& address) const noexcept {
      const auto halves = load<std::array<uint64_t, 2>>(&address);
      return &record_of(interface, halves[0], halves[1]) - records;
    }
  };

  NeighbourTable(Rcu& rcu, uint64_t seed);

  Reader reader() const noexcept { return {records_.data(), buckets_.data(), seed_}; }
  // Index 0 is a neighbour that is never resolved.
  Neighbour& operator[](uint32_t index) const noexcept { return records_[index]; }
  // Null if the interface has no TAP, or that has not been read yet.
  const HostMacs* host_macs(InterfaceId interface) const noexcept {
    return published_macs_[interface].load(std::memory_order_acquire);
  }

  // For the control core. A new neighbour is unresolved. Nothing if the table is full.
  std::optional<uint32_t> insert(InterfaceId interface, const IpAddress& address);
  void erase(uint32_t index);
  void set_host_macs(InterfaceId interface, std::shared_ptr<const HostMacs> macs);
  size_t size() const { return records_.in_use(); }

 private:
  static constexpr unsigned bucket_bits = 18;
  static constexpr size_t bucket_count = size_t{1} << bucket_bits;

  std::atomic<uint32_t>& bucket_of(const Neighbour& record);

  Rcu& rcu_;
  uint64_t seed_;
  Arena<Neighbour> records_;
  SparseArray<std::atomic<uint32_t>> buckets_;
  std::array<std::atomic<const HostMacs*>, max_interfaces> published_macs_{};
  std::array<std::shared_ptr<const HostMacs>, max_interfaces> host_macs_;
};

}  // namespace ipoib
