#pragma once

#include <functional>
#include <string>

#include "manage/restart/channel.hpp"
#include "manage/restart/handover.hpp"
#include "manage/restart/program.hpp"

namespace ipoib::restart {

// The new daemon, as the old one sees it. Destroying this kills it. Whatever throws Error here does
// so once that process has ended, and says why it did.
class Successor : Pinned {
 public:
  // To get ready, for which rules may take a minute to compile.
  static constexpr Duration patience = 120s;
  // To serve after that, while nothing forwards.
  static constexpr Duration handover_patience = 30s;

  Successor(const Program& program, Invitation invitation, Instant now);
  ~Successor();

  pid_t pid() const { return pid_; }
  // Never waits.
  bool is_ready(Instant now);
  // Waits until it serves, and calls `meanwhile` several times a second.
  void hand_over(const Handover& handover, const std::function<void()>& meanwhile);

  // Makes this process the successor, by exec. It returns only by throwing Error.
  [[noreturn]] static void become(const Program& program, const Handover& handover);

 private:
  Successor(const Program& program, Invitation invitation, Instant now,
            std::pair<Channel, Channel> ends);

  bool has_said(const char* word, Duration wait, Instant now);
  std::string cause_of_end(int status) const;

  std::string path_;
  Channel channel_;
  FileDescriptor first_errors_;  // those of the dynamic loader
  pid_t pid_ = 0;
  Instant deadline_;
  std::string refusal_;
};

}  // namespace ipoib::restart
