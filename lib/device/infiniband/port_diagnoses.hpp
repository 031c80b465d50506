#pragma once

#include <optional>
#include <string>

#include "base/diagnosis.hpp"
#include "base/system_files.hpp"
#include "device/infiniband/hca.hpp"

namespace ipoib::hca {

// Such as mlx5_0/1. An awaited port has as much of that as the file gives.
std::string name_of(const Identity& port);

// Why nothing can use a port. `lost` is why it cannot be opened, if it cannot.
std::optional<Diagnosis> diagnose_link(const Identity& port, const PortStatus& status,
                                       const std::string& lost);
// Why it cannot use this partition.
std::optional<Diagnosis> diagnose_partition(const Identity& port, const PortStatus& status,
                                            Pkey pkey);
// The partition at index 0 of the P_Key table, in which Linux puts its own interface, unless that
// is the default one.
std::optional<Pkey> partition_at_index_zero(const PortStatus& status);
// For a port whose connection requests the kernel takes. `root` holds sys.
Diagnosis ib_cm_in_the_way(std::string evidence, const Path& root = "/");

}  // namespace ipoib::hca
