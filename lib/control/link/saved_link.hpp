#pragma once

#include <vector>

#include "protocol/fabric/groups.hpp"

namespace ipoib {

// What outlives a restart of an IPoIB interface, besides its neighbours.
struct SavedLink {
  Guid port{};  // the one in use, as is the partition
  Pkey pkey;
  bool has_automatic_pkey = false;
  fabric::SavedGroups groups;
  std::vector<PathRecord> paths;
};

}  // namespace ipoib
