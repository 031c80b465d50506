#pragma once

#include <sys/types.h>

#include "base/handle.hpp"
#include "manage/restart/program.hpp"

namespace ipoib::restart {

// Shells, systemd and containers know a daemon by the PID that they started. So at the first
// restart that process stays, as the parent of all later daemons. It passes signals on to the one
// that serves, and ends as that one ends.
//
// They share a pipe, the lifeline, to which nothing is written. Its owner, in the sense of
// F_SETOWN, is the daemon that serves. The kernel kills that if the parent is killed.
class Parent {
 public:
  // Does not return if this process is the parent.
  static void resume(const Program& program);

  // Whether a parent stands for this process.
  bool exists() const { return lifeline_ && !write_end_; }
  // For a successor. Throws Error.
  FileDescriptor share_lifeline();
  void adopt_lifeline(FileDescriptor lifeline) { lifeline_ = std::move(lifeline); }
  // For the case that it was killed before this process owned the lifeline.
  void die_if_gone() const;

  // Exits, or becomes the parent if there is none yet.
  [[noreturn]] void leave_to(pid_t successor, const Program& program) const;

 private:
  [[noreturn]] void supervise(const Program& program) const;
  void reap(const Program& program) const;
  void renew(const Program& program) const;
  pid_t daemon() const;

  FileDescriptor lifeline_;
  FileDescriptor write_end_;  // only in the first process
};

}  // namespace ipoib::restart
