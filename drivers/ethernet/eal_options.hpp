#pragma once

#include <string>
#include <vector>

#include "config/config.hpp"

namespace ipoib {

// Adds what the file's Ethernet devices need to EAL's arguments, which start with the program's
// name. EAL chooses its IOVA mode by the devices that it probes itself, and so not by these.
std::vector<std::string> with_options_for(const config::Config& config,
                                          std::vector<std::string> arguments);

}  // namespace ipoib
