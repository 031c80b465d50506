#pragma once

#include <optional>

#include "base/handle.hpp"

namespace ipoib {

// SIGTERM, SIGINT, SIGHUP and SIGUSR2 as a descriptor. Create it before any thread, as they inherit
// its mask.
class Signals {
 public:
  Signals();
  int fd() const { return fd_.get(); }
  std::optional<int> next() const;

 private:
  FileDescriptor fd_;
};

}  // namespace ipoib
