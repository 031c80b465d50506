#pragma once

#include "control/topology.hpp"
#include "manage/doctor/ports.hpp"
#include "manage/doctor/system_files.hpp"

namespace ipoib {

doctor::Partition partition_of(const IpoibInterface& interface);

// An InfiniBand interface's ports, groups and paths. It names causes, and not what follows from
// them.
void examine_partition(const Topology::Member& member, const doctor::Path& root,
                       doctor::Findings& findings);

}  // namespace ipoib
