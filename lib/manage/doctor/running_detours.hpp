#pragma once

#include "manage/doctor/finding.hpp"

namespace ipoib {

class Engine;

// What sends transit by way of Linux, and what stops it there.
void examine_detours(Engine& engine, doctor::Findings& findings);

}  // namespace ipoib
