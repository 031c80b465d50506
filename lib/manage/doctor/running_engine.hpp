#pragma once

#include "base/system_files.hpp"
#include "manage/doctor/finding.hpp"

namespace ipoib {

class Engine;

// What `doctor` finds in a running engine, and in the host as this process sees it. It sends
// nothing and waits for nothing.
doctor::Findings examine(Engine& engine, const Path& root = "/");

}  // namespace ipoib
