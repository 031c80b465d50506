#pragma once

#include <array>
#include <functional>
#include <vector>

#include "config/config.hpp"
#include "datapath/policy/key.hpp"

namespace ipoib::policy {

using SideOf = std::function<Side(const std::string&)>;

enum class Field : uint8_t { protocol, has_ports, in, out, port, source_port, source, destination };
inline constexpr size_t field_count = 8;

// The value of any field, as a number.
using Point = __uint128_t;

unsigned bits_of(Field field, Family family);
Point point_of(const Key& key, Field field, Family family) noexcept;

// What a Match asks of each field of a Key, in one IP version that it covers.
class Ranges {
 public:
  struct Range {
    Point first;
    Point last;
  };

  Ranges(const config::Match& match, Family family, const SideOf& side_of);

  // Sorted and disjoint. With none, any value matches.
  const std::vector<Range>& of(Field field) const { return fields_[size_t(field)]; }
  // Whether a key could match both.
  bool overlaps(const Ranges& other) const;

 private:
  std::array<std::vector<Range>, field_count> fields_;
};

}  // namespace ipoib::policy
