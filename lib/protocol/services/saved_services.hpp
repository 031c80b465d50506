#pragma once

#include <array>
#include <vector>

#include "base/time.hpp"
#include "protocol/wire/ip_address.hpp"

// What outlives a restart of the services on one interface.
namespace ipoib::services {

struct SavedHost {
  IpAddress ip;
  bool is_gateway = false;
};

struct SavedQuerier {
  struct Membership {
    IpAddress group;
    IpAddress source;
    Duration left{};
  };

  bool forwards = false;
  std::vector<Membership> memberships;
};

struct SavedServices {
  std::vector<SavedHost> hosts;          // that proxy ARP and ND found there
  std::array<SavedQuerier, 2> queriers;  // by Family
};

}  // namespace ipoib::services
