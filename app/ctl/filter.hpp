#pragma once

#include <string>

namespace ipoib::ctl {

// A tcpdump filter, as the daemon takes it. Throws UsageError.
std::string compile_filter(const std::string& expression);

}  // namespace ipoib::ctl
