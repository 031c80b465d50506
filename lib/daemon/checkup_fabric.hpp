#pragma once

#include "control/topology.hpp"
#include "doctor/finding.hpp"
#include "doctor/system_files.hpp"

namespace ipoib {

// An InfiniBand interface's ports, groups and paths. It names causes, and not what follows from
// them.
void examine_partition(const Topology::Member& member, const doctor::Path& root,
                       doctor::Findings& findings);

}  // namespace ipoib
