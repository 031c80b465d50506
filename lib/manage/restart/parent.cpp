#include "manage/restart/parent.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>

#include "base/error.hpp"
#include "base/system_files.hpp"
#include "manage/restart/descriptors.hpp"

namespace ipoib::restart {
namespace {

constexpr const char* lifeline_variable = "DPDK_IPOIB_PARENT_READ_END";
constexpr const char* write_end_variable = "DPDK_IPOIB_PARENT_WRITE_END";

// All but those of job control, which a terminal sends to both processes.
sigset_t block_signals() {
  sigset_t set;
  sigfillset(&set);
  for (const int signal : {SIGTSTP, SIGTTIN, SIGTTOU}) sigdelset(&set, signal);
  pthread_sigmask(SIG_SETMASK, &set, nullptr);
  return set;
}

[[noreturn]] void end_like(const siginfo_t& child) {
  if (child.si_code == CLD_EXITED) _exit(child.si_status);
  prctl(PR_SET_DUMPABLE, 0);  // or its core would replace the daemon's
  std::signal(child.si_status, SIG_DFL);
  sigset_t fatal;
  sigemptyset(&fatal);
  sigaddset(&fatal, child.si_status);
  pthread_sigmask(SIG_UNBLOCK, &fatal, nullptr);
  std::raise(child.si_status);
  _exit(128 + child.si_status);  // a container's first process is immune
}

}  // namespace

void Parent::resume(const Program& program) {
  Parent parent;
  parent.lifeline_ = Program::accept(lifeline_variable);
  parent.write_end_ = Program::accept(write_end_variable);
  if (!parent.lifeline_) return;
  prctl(PR_SET_NAME, program_invocation_short_name);  // and not "exe"
  parent.supervise(program);
}

FileDescriptor Parent::share_lifeline() {
  if (!lifeline_) {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) throw Error("cannot make a pipe: {}", error_text());
    lifeline_ = FileDescriptor(ends[0]);
    write_end_ = FileDescriptor(ends[1]);
    fcntl(lifeline_.get(), F_SETSIG, SIGKILL);
    fcntl(lifeline_.get(), F_SETFL, O_ASYNC);
  }
  return duplicate(lifeline_.get());
}

void Parent::die_if_gone() const {
  if (has_hung_up(lifeline_)) std::raise(SIGKILL);
}

void Parent::leave_to(pid_t successor, const Program& program) const {
  fcntl(lifeline_.get(), F_SETOWN, successor);
  // A signal that came meanwhile was meant for the daemon.
  const sigset_t blocked = block_signals();
  const timespec no_wait{};
  for (siginfo_t signal{}; sigtimedwait(&blocked, &signal, &no_wait) > 0;) {
    if (signal.si_signo != SIGCHLD) kill(successor, signal.si_signo);
  }
  if (exists()) _exit(0);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  renew(program);
  // As the exec would have, or the successor would wait for ever for this process to leave.
  for (const int fd : open_descriptors()) {
    if (fd > STDERR_FILENO && fd != lifeline_.get() && fd != write_end_.get()) close(fd);
  }
  supervise(program);
}

void Parent::supervise(const Program& program) const {
  const sigset_t blocked = block_signals();
  while (true) {
    reap(program);
    const int signal = sigwaitinfo(&blocked, nullptr);
    const pid_t serving = daemon();
    if (signal > 0 && signal != SIGCHLD && serving > 0) kill(serving, signal);
  }
}

void Parent::reap(const Program& program) const {
  while (true) {
    siginfo_t child{};
    waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT);
    if (child.si_pid == 0) return;
    // Before it is reaped, as the lifeline then forgets it.
    const bool was_serving = child.si_pid == daemon();
    waitpid(child.si_pid, nullptr, 0);
    if (was_serving) end_like(child);
    renew(program);
  }
}

// Lets go of the old program's file, memory and devices. It runs the daemon's own file, which is
// known to work, whatever is installed by now. If that cannot be had, this program will do.
void Parent::renew(const Program& program) const try {
  // A /proc of another PID namespace would give some other process's.
  if (std::filesystem::read_symlink("/proc/self") != std::to_string(getpid())) return;
  program.exec(fmt::format("/proc/{}/exe", daemon()),
               {{lifeline_variable, lifeline_.get()}, {write_end_variable, write_end_.get()}});
} catch (const std::exception&) {
  return;
}

pid_t Parent::daemon() const { return fcntl(lifeline_.get(), F_GETOWN); }

}  // namespace ipoib::restart
