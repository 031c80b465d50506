#include "manage/restart/successor.hpp"

#include <sys/mman.h>
#include <sys/wait.h>

#include <csignal>
#include <cstring>
#include <thread>

#include "base/error.hpp"
#include "manage/restart/descriptors.hpp"
#include "manage/restart/predecessor.hpp"

namespace ipoib::restart {
namespace {

void send_or_throw(const Channel& channel, const Message& message) {
  if (!channel.send(message)) throw Error("cannot reach the new daemon: {}", error_text());
}

}  // namespace

Successor::Successor(const Program& program, Invitation invitation, Instant now)
    : Successor(program, std::move(invitation), now, Channel::make_pair()) {}

Successor::Successor(const Program& program, Invitation invitation, Instant now,
                     std::pair<Channel, Channel> ends)
    : path_(program.path()),
      channel_(std::move(ends.first)),
      first_errors_(memfd_create("successor-errors", MFD_CLOEXEC)),
      deadline_(now + patience) {
  invitation.program = path_;
  invitation.log = duplicate(STDERR_FILENO);
  send_or_throw(channel_, invitation.encode());
  pid_ = program.spawn({Predecessor::variable, ends.second.fd()}, first_errors_);
}

Successor::~Successor() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool Successor::is_ready(Instant now) { return has_said("ready", 0s, now); }

void Successor::hand_over(const Handover& handover, const std::function<void()>& meanwhile) {
  deadline_ = Clock::now() + handover_patience;
  if (!channel_.send(handover.encode())) {
    if (!channel_.is_closed()) refusal_ = "cannot reach the new daemon: " + error_text();
    kill(pid_, SIGKILL);
  }
  while (!has_said("serving", 100ms, Clock::now())) {
    // Its descriptors close before it has ended.
    if (channel_.is_closed()) std::this_thread::sleep_for(1ms);
    meanwhile();
  }
}

void Successor::become(const Program& program, const Handover& handover) {
  const auto [ours, theirs] = Channel::make_pair();
  send_or_throw(ours, Invitation{.program = program.path()}.encode());
  send_or_throw(ours, handover.encode());
  program.exec(program.path(), {{Predecessor::variable, theirs.fd()}});
}

bool Successor::has_said(const char* word, Duration wait, Instant now) {
  int status = 0;
  // First, so that its last message is not missed.
  const bool has_ended = waitpid(pid_, &status, WNOHANG) == pid_;
  if (has_ended) pid_ = 0;
  while (const std::optional<Message> message = channel_.receive(has_ended ? 0s : wait)) {
    if (message->values().contains(word) && !has_ended) return true;
    refusal_ = message->values().value("refused", refusal_);
  }
  if (has_ended) throw Error("{}", cause_of_end(status));
  if (now >= deadline_ && refusal_.empty()) {
    refusal_ = fmt::format("{} was not {} in time", path_, word);
  }
  if (now >= deadline_) kill(pid_, SIGKILL);
  return false;
}

std::string Successor::cause_of_end(int status) const {
  if (!refusal_.empty()) return refusal_;
  if (WIFSIGNALED(status)) {
    return fmt::format("{} was ended by a signal: {}", path_, strsignal(WTERMSIG(status)));
  }
  const std::string errors = contents_of(first_errors_);
  return fmt::format("{} exited with status {}{}{}", path_, WEXITSTATUS(status),
                     errors.empty() ? "" : ": ", errors.substr(0, errors.find('\n')));
}

}  // namespace ipoib::restart
