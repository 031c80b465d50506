#include "datapath/flows/changes.hpp"

namespace ipoib::flows {
namespace {

// A prefix is noted by its first bits: as many as one of these two lengths.
constexpr unsigned coarse_length(Family family) noexcept {
  return family == Family::ipv4 ? 16 : 32;
}
constexpr unsigned fine_length(Family family) noexcept { return family == Family::ipv4 ? 24 : 48; }

}  // namespace

size_t Change::place_of(const IpAddress& address, unsigned length) noexcept {
  const uint64_t start = address.is_v4() ? uint64_t{address.to_v4()} << 32
                                         : uint64_t{load<Be64>(address.bytes.data())};
  return ((start >> (64 - length) << 8) + length) * 0x9e3779b97f4a7c15 >> (64 - hash_bits);
}

void Change::add(const IpPrefix& prefix) noexcept {
  const Family family = prefix.address.family();
  if (prefix.length < coarse_length(family)) return add_everything();
  const bool is_fine = prefix.length >= fine_length(family);
  prefixes_[place_of(prefix.address, is_fine ? fine_length(family) : coarse_length(family))] = true;
}

bool Change::concerns(const IpAddress& address) const noexcept {
  return prefixes_[place_of(address, coarse_length(address.family()))] ||
         prefixes_[place_of(address, fine_length(address.family()))];
}

}  // namespace ipoib::flows
