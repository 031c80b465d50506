#pragma once

#include <string>

#include "base/handle.hpp"

// Each function throws Error.
namespace ipoib::kernel {

// Whether this process may make a TAP of that name, if there is none. It changes nothing.
void require_tap_support(const std::string& name);

// Makes a TAP that is down. It goes with the descriptor, unless keep_tap() is called.
FileDescriptor create_tap(const std::string& name);
void keep_tap(const FileDescriptor& queue);

// Opening a queue turns the carrier on, and closing the last turns it off.
FileDescriptor open_tap_queue(const std::string& name);
// A queue that gets no packets, and only keeps the carrier on.
FileDescriptor hold_tap(const std::string& name);

}  // namespace ipoib::kernel
