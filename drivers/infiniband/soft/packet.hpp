#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "protocol/wire/infiniband.hpp"

namespace ipoib::hca::soft {

inline constexpr uint32_t psn_mask = 0xffffff;

struct Address {
  Lid dlid{};
  uint8_t sl = 0;
  bool has_grh = false;
  Gid dgid;
};

// What a packet's headers say.
struct Envelope {
  Lid slid{};
  Lid dlid{};
  Pkey pkey;
  uint8_t sl = 0;
  bool has_grh = false;
  Qpn source{};
  Qpn destination{};
  uint32_t qkey = 0;
  uint32_t psn = 0;
  uint16_t path_mtu = 0;  // 0 for a datagram
  Gid sgid;
  Gid dgid;

  bool is_reliable() const { return path_mtu != 0; }
  bool is_multicast() const { return destination == multicast_qpn; }
  uint32_t psn_after(uint32_t length) const {
    return (psn + std::max(1U, (length + path_mtu - 1) / path_mtu)) & psn_mask;
  }
};

inline uint8_t* bytes_at(uint64_t address) noexcept { return reinterpret_cast<uint8_t*>(address); }

inline ibv_sge segment_of(Bytes bytes) noexcept {
  return {.addr = reinterpret_cast<uintptr_t>(bytes.data()), .length = uint32_t(bytes.size())};
}

// A payload that still lies in its sender's memory.
struct Message {
  std::span<const ibv_sge> segments;
  uint32_t length = 0;

  // Copies as much of its start as fits.
  MutableBytes copy_to(MutableBytes out) const noexcept {
    size_t done = 0;
    for (const ibv_sge& segment : segments) {
      const size_t part = std::min<size_t>(segment.length, out.size() - done);
      if (part != 0) std::memcpy(out.data() + done, bytes_at(segment.addr), part);
      done += part;
    }
    return out.first(done);
  }
};

}  // namespace ipoib::hca::soft
