#include "port/host/offload.hpp"

#include "wire/ip.hpp"

namespace ipoib {
namespace {

using Lanes = uint64_t __attribute__((vector_size(32)));
constexpr size_t block_size = 2 * sizeof(Lanes);

// Sums each lane whole, and its upper half apart: the carries that the first sum loses are then
// known, with no masking in the loop.
[[gnu::always_inline]] inline uint64_t sum_blocks(Bytes bytes) noexcept {
  Lanes whole{};
  Lanes upper{};
  for (size_t at = 0; at < bytes.size(); at += block_size) {
    Lanes first;
    Lanes second;
    std::memcpy(&first, &bytes[at], sizeof first);
    std::memcpy(&second, &bytes[at + sizeof first], sizeof second);
    whole += first + second;
    upper += (first >> 32) + (second >> 32);
  }
  const Lanes halves = whole - (upper << 32) + upper;
  return halves[0] + halves[1] + halves[2] + halves[3];
}

#ifdef __x86_64__
[[gnu::target("avx2")]] uint64_t sum_blocks_avx2(Bytes bytes) noexcept { return sum_blocks(bytes); }
#endif

uint64_t sum_blocks_fastest(Bytes bytes) noexcept {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return sum_blocks_avx2(bytes);
#endif
  return sum_blocks(bytes);
}

}  // namespace

Checksum add_payload(Checksum sum, Bytes bytes) noexcept {
  const size_t in_blocks = bytes.size() / block_size * block_size;
  const uint64_t blocks = sum_blocks_fastest(bytes.first(in_blocks));
  return sum.add(bytes_of(blocks)).add(bytes.subspan(in_blocks));
}

void finish_ip_header(uint8_t* header, size_t length) noexcept {
  if (header[0] >> 4 == 6) {
    store(header + offsetof(Ipv6Header, payload_length), Be16(length - sizeof(Ipv6Header)));
    return;
  }
  uint8_t* const checksum = header + offsetof(Ipv4Header, checksum);
  store(header + offsetof(Ipv4Header, total_length), Be16(length));
  store(checksum, Be16(0));
  store(checksum, Checksum().add({header, load<Ipv4Header>(header).size()}).finish());
}

}  // namespace ipoib
