#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace ipoib::kernel {

// Marks the addresses, routes and rules that the daemon installs: `ip route show proto 73`.
constexpr uint8_t own_protocol = 73;

// Tells one daemon's interfaces from another's in the same namespace.
enum class Owner : uint32_t {};

// The same name gives the same owner in every release.
Owner owner_named(std::string_view name);

// What a daemon has done to an interface, kept as an alternative name of it. That outlives a crash,
// and leaves the alias to the administrator.
struct Mark {
  enum class Kind : uint8_t { made, used };

  Kind kind = Kind::made;
  Owner owner{};
  int ifindex = 0;  // since no two interfaces may have the same name
  // Of a kernel IPoIB interface: the values to put back.
  uint32_t arp_ignore = 0;
  uint32_t arp_announce = 0;

  static std::optional<Mark> parse(std::string_view name);
  std::string name() const;

  bool operator==(const Mark&) const = default;
};

}  // namespace ipoib::kernel
