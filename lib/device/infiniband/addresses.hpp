#pragma once

#include <infiniband/mlx5dv.h>

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "protocol/wire/infiniband.hpp"

namespace ipoib {

// Where datagrams go, by NextHop::slot().
struct AddressTable {
  // For direct queues an mlx5_wqe_av, and otherwise an ibv_ah.
  const std::atomic<const void*>* handles = nullptr;
  // For direct queues: the rate, SL, path bits and LID as a WQE has them, or 0 if that is not all
  // of the address. 16,384 peers then take 64 KB of the cache, not megabytes.
  const std::atomic<uint32_t>* local_routes = nullptr;
};

// An entry of AddressTable::local_routes.
inline uint32_t local_route_of(const mlx5_wqe_av& vector) noexcept {
  const Bytes bytes = bytes_of(vector);
  const bool is_all = std::ranges::count(bytes.subspan(16), 0) == std::ssize(bytes) - 16;
  return is_all ? load<uint32_t>(&vector.stat_rate_sl) : 0;
}

// Where a datagram came from. The bits are those of a ConnectX's CQE, which one load then gives.
class SourceAddress {
 public:
  constexpr SourceAddress() = default;
  constexpr explicit SourceAddress(uint64_t word) : word_(word) {}
  constexpr SourceAddress(Lid lid, Qpn qpn, bool has_grh = false)
      : word_(uint64_t(lid) << 48 | (has_grh ? grh_bits : 0) | uint64_t(qpn) << 16) {}

  constexpr Lid lid() const noexcept { return Lid(word_ >> 48); }
  constexpr Qpn qpn() const noexcept { return Qpn(word_ >> 16 & 0xffffff); }
  constexpr bool has_grh() const noexcept { return (word_ & grh_bits) != 0; }

 private:
  static constexpr uint64_t grh_bits = uint64_t{3} << 44;

  uint64_t word_ = 0;
};

}  // namespace ipoib
