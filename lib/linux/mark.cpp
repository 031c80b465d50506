#include "linux/mark.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/digits.hpp"

namespace ipoib::kernel {

// FNV-1a, since std::hash may change with the compiler.
Owner owner_named(std::string_view name) {
  uint32_t hash = 2166136261;
  for (const char letter : name) hash = (hash ^ uint8_t(letter)) * 16777619;
  return Owner{hash};
}

std::string Mark::name() const {
  std::string stem = fmt::format("dpdk-ipoib.{:08x}.{}", uint32_t(owner), ifindex);
  if (kind == Kind::made) return stem;
  return fmt::format("used-by-{}.{}.{}", stem, arp_ignore, arp_announce);
}

std::optional<Mark> Mark::parse(std::string_view name) {
  std::string_view rest = name;
  const auto next = [&rest](int base) {
    rest.remove_prefix(std::min(rest.size() - 1, rest.find('.')) + 1);
    return parse_digits<uint32_t>(rest.substr(0, rest.find('.')), base).value_or(0);
  };
  const Mark mark{name.starts_with("used-by-") ? Kind::used : Kind::made, Owner{next(16)},
                  int(next(10)), next(10), next(10)};
  return mark.name() == name ? std::optional(mark) : std::nullopt;
}

}  // namespace ipoib::kernel
