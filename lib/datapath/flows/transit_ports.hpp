#pragma once

#include <atomic>

#include "datapath/flows/lease.hpp"
#include "protocol/wire/ip.hpp"

namespace ipoib::flows {

// The gateway's own ports at which NAT has lately turned packets into transit, or will turn
// replies. It tells those from the host's own packets before either goes up. Any worker may add
// one.
class TransitPorts {
 public:
  void add(uint8_t protocol, uint16_t port, Tick now) const noexcept {
    std::atomic<Tick>& until = until_[index_of(protocol, port)];
    // Reads first, so that workers do not fight over the line.
    const Tick later = (now + memory) | coarseness;
    if (until.load(std::memory_order_relaxed) != later) {
      until.store(later, std::memory_order_relaxed);
    }
  }
  bool has(uint8_t protocol, uint16_t port, Tick now) const noexcept {
    const Tick until = until_[index_of(protocol, port)].load(std::memory_order_relaxed);
    return until != 0 && until - now <= memory + coarseness;
  }

 private:
  static constexpr Tick memory = ticks_in(5min);
  static constexpr Tick coarseness = 0x3fff;

  static size_t index_of(uint8_t protocol, uint16_t port) noexcept {
    return size_t{port} << 1 | size_t{protocol == ip_protocol::udp};
  }

  SparseArray<std::atomic<Tick>> until_{size_t{2} << 16};
};

}  // namespace ipoib::flows
