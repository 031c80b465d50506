#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "protocol/wire/ip_address.hpp"

namespace ipoib {

// The PREFIX of a listing. Each seek() gives the first wanted key from the given one on, or
// nothing, so that an ordered table need not be read whole.
class AddressFilter {
 public:
  // An address, a prefix, or empty for all. Throws Error.
  explicit AddressFilter(std::string_view text);

  std::optional<IpAddress> seek(const IpAddress& from) const;
  // For routes. A prefix wants those within it, as `ip route show root` does, and an address those
  // that cover it, as `ip route show match` does.
  std::optional<IpPrefix> seek(const IpPrefix& from) const;

 private:
  std::optional<IpPrefix> prefix_;
  std::vector<IpPrefix> covering_;  // in order, if it is an address
};

}  // namespace ipoib
