#pragma once

#include "ctl/command.hpp"

// The commands that do more than show a report. Each has a file of its own.
namespace ipoib::ctl {

Command capture_command();
Command doctor_command();
Command drain_command();
Command explain_command();
Command status_command();
Command trace_command();

}  // namespace ipoib::ctl
