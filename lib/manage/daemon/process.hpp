#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/eal.hpp"
#include "manage/daemon/signals.hpp"
#include "manage/restart/parent.hpp"
#include "manage/restart/predecessor.hpp"
#include "manage/restart/program.hpp"

namespace ipoib {

// What a daemon has only if the process is its own, and not an application's.
struct Process : Pinned {
  // First in main(). It does not return in the process that a restart has left as the parent.
  explicit Process(std::span<char*> words);

  // Throws Error.
  void start_eal(std::vector<std::string> arguments);
  // Whether it is only to show that it would start.
  bool is_trial() const { return predecessor && predecessor->invitation().is_trial; }

  std::unique_ptr<restart::Predecessor> predecessor;  // until that has left
  restart::Program program;
  restart::Parent parent;
  std::unique_ptr<Signals> signals;
  std::unique_ptr<Eal> eal;
};

}  // namespace ipoib
