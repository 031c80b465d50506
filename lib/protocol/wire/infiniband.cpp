#include "protocol/wire/infiniband.hpp"

#include <arpa/inet.h>

namespace ipoib {

Gid Gid::of(Guid guid, uint64_t subnet_prefix) {
  return load<Gid>(std::array<Be64, 2>{subnet_prefix, uint64_t(guid)}.data());
}

Gid broadcast_mgid(Pkey pkey, uint8_t scope) {
  Gid mgid{{0xff, uint8_t(0x10 | scope), 0x40, 0x1b}};
  store(&mgid.bytes[4], Be16(pkey.as_full_member().value));
  store(&mgid.bytes[12], Be32(0xffffffff));
  return mgid;
}

Gid multicast_mgid(const IpAddress& group, const Gid& broadcast) {
  Gid mgid = broadcast;
  if (group.is_v4()) {
    store(&mgid.bytes[12], Be32(group.to_v4() & 0x0fffffff));
  } else {
    mgid.bytes[2] = 0x60;
    std::copy(group.bytes.begin() + 6, group.bytes.end(), mgid.bytes.begin() + 6);
  }
  return mgid;
}

std::string to_string(const Gid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return inet_ntop(AF_INET6, gid.bytes.data(), text.data(), text.size());
}

std::string to_string(Guid guid) { return fmt::format("{:#018x}", uint64_t(guid)); }
std::string to_string(Pkey pkey) { return fmt::format("{:#06x}", pkey.value); }
std::string to_string(Qpn qpn) { return fmt::format("{:#08x}", uint32_t(qpn)); }
std::string to_string(Lid lid) { return std::to_string(uint16_t(lid)); }

}  // namespace ipoib
