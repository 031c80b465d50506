#pragma once

#include <memory>
#include <string>

#include "manage/daemon/changes.hpp"

namespace ipoib {

class Instance;

// Reads the file, and has the engine apply it.
std::unique_ptr<Change> make_reload(Instance& instance, std::string path, bool notifies_systemd);

}  // namespace ipoib
