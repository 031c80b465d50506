#include "datapath/policy/ranges.hpp"

#include <algorithm>

namespace ipoib::policy {
namespace {

Point address_at(const uint8_t* bytes, Family family) noexcept {
  if (family == Family::ipv4) return uint32_t{load<Be32>(bytes)};
  return Point{uint64_t{load<Be64>(bytes)}} << 64 | uint64_t{load<Be64>(bytes + 8)};
}

void merge_overlapping(std::vector<Ranges::Range>& ranges) {
  std::ranges::sort(ranges, {}, &Ranges::Range::first);
  std::vector<Ranges::Range> merged;
  for (const Ranges::Range& next : ranges) {
    if (merged.empty() || merged.back().last < next.first) merged.push_back(next);
    merged.back().last = std::max(merged.back().last, next.last);
  }
  ranges = std::move(merged);
}

bool meet(const std::vector<Ranges::Range>& some, const std::vector<Ranges::Range>& others) {
  if (some.empty() || others.empty()) return true;
  for (size_t i = 0, j = 0; i < some.size() && j < others.size();) {
    const size_t is_before = some[i].last < others[j].first ? 1 : 0;
    const size_t is_after = others[j].last < some[i].first ? 1 : 0;
    if (is_before + is_after == 0) return true;
    i += is_before;
    j += is_after;
  }
  return false;
}

}  // namespace

unsigned bits_of(Field field, Family family) {
  if (field >= Field::source) return IpAddress::any(family).bit_count();
  return field >= Field::port ? 16 : 8;
}

Point point_of(const Key& key, Field field, Family family) noexcept {
  switch (field) {
    case Field::protocol: return key.protocol;
    case Field::has_ports: return key.has_ports;
    case Field::in: return key.in;
    case Field::out: return key.out;
    case Field::port: return uint16_t{key.destination_port};
    case Field::source_port: return uint16_t{key.source_port};
    case Field::source: return address_at(key.addresses.data(), family);
    case Field::destination: break;
  }
  return address_at(&key.addresses[family == Family::ipv4 ? 4 : 16], family);
}

Ranges::Ranges(const config::Match& match, Family family, const SideOf& side_of) {
  const auto add = [this](Field field, Point first, Point last) {
    fields_[size_t(field)].push_back({first, last});
  };
  const auto add_prefix = [&](Field field, const IpPrefix& prefix) {
    if (prefix.address.family() != family) return;
    const unsigned host_bits = prefix.address.bit_count() - prefix.length;
    const Point first = address_at(prefix.address.wire_bytes().data(), family);
    add(field, first, first | (host_bits == 0 ? 0 : ~Point{0} >> (128 - host_bits)));
  };
  for (const uint8_t protocol : match.protocols) add(Field::protocol, protocol, protocol);
  if (match.has_ports()) add(Field::has_ports, 1, 1);
  for (const std::string& name : match.in) add(Field::in, side_of(name), side_of(name));
  for (const std::string& name : match.out) add(Field::out, side_of(name), side_of(name));
  for (const auto [first, last] : match.ports) add(Field::port, first, last);
  for (const auto [first, last] : match.source_ports) add(Field::source_port, first, last);
  for (const IpPrefix& prefix : match.from) add_prefix(Field::source, prefix);
  for (const IpPrefix& prefix : match.to) add_prefix(Field::destination, prefix);
  std::ranges::for_each(fields_, merge_overlapping);
}

bool Ranges::overlaps(const Ranges& other) const {
  return std::ranges::equal(fields_, other.fields_, meet);
}

}  // namespace ipoib::policy
