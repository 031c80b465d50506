#pragma once

#include "manage/doctor/finding.hpp"
#include "manage/doctor/system_files.hpp"

namespace ipoib {

class Engine;

// What `doctor` finds in a running engine, and in the host as this process sees it. It sends
// nothing and waits for nothing.
doctor::Findings examine(Engine& engine, const doctor::Path& root = "/");

}  // namespace ipoib
