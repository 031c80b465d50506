#pragma once

#include "base/system_files.hpp"
#include "control/link/ipoib_interface.hpp"
#include "manage/doctor/ports.hpp"

namespace ipoib {

doctor::Partition partition_of(const IpoibInterface& interface);

// An InfiniBand interface's ports, groups and paths. It names causes, and not what follows from
// them.
void examine_partition(const IpoibInterface& interface, const Path& root,
                       doctor::Findings& findings);

}  // namespace ipoib
