#pragma once

#include <optional>
#include <string>
#include <vector>

#include "protocol/fabric/groups.hpp"

namespace ipoib {

// What outlives a restart of an IPoIB interface, besides its neighbours.
struct SavedLink {
  Guid port{};  // the one in use, as is the partition
  Pkey pkey;
  bool has_automatic_pkey = false;
  std::optional<std::string> queue_fault;  // see HcaPort
  fabric::SavedGroups groups;
  std::vector<PathRecord> paths;
};

}  // namespace ipoib
