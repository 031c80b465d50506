#pragma once

#include <memory>
#include <string>

#include "manage/api/server.hpp"
#include "manage/daemon/changes.hpp"

namespace ipoib {

class Instance;
struct Process;

struct RestartRequest {
  std::string config_path;
  FileDescriptor client;       // which the new daemon answers
  const bool& has_had_sighup;  // that is still to be served
};

// Runs the installed program in this daemon's place: see restart/handover.hpp. It ends only by
// being refused. `instance` is then running again, unless even that has failed.
std::unique_ptr<Change> make_restart(Process& process, Instance& instance,
                                     const api::Server& server, RestartRequest request);

}  // namespace ipoib
