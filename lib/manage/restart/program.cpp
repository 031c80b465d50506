#include "manage/restart/program.hpp"

#include <fcntl.h>
#include <spawn.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "base/error.hpp"
#include "manage/restart/descriptors.hpp"

namespace ipoib::restart {
namespace {

// A program starts with the CPUs of the thread that starts it.
class OnCpus : Pinned {
 public:
  explicit OnCpus(const cpu_set_t& cpus) {
    sched_getaffinity(0, sizeof before_, &before_);
    sched_setaffinity(0, sizeof cpus, &cpus);
  }
  ~OnCpus() { sched_setaffinity(0, sizeof before_, &before_); }

 private:
  cpu_set_t before_{};
};

class NullTerminated : Pinned {
 public:
  explicit NullTerminated(std::vector<std::string> strings) : strings_(std::move(strings)) {
    for (std::string& each : strings_) pointers_.push_back(each.data());
    pointers_.push_back(nullptr);
  }
  char* const* get() const { return pointers_.data(); }

 private:
  std::vector<std::string> strings_;
  std::vector<char*> pointers_;
};

std::vector<std::string> environment_with(std::initializer_list<Program::Gift> gifts) {
  std::vector<std::string> variables;
  for (char** each = environ; *each != nullptr; ++each) {
    // With it, only this process could feed systemd's watchdog.
    if (!std::string_view(*each).starts_with("WATCHDOG_PID=")) variables.emplace_back(*each);
  }
  for (const auto& [name, fd] : gifts) variables.push_back(fmt::format("{}={}", name, fd));
  return variables;
}

[[noreturn]] void fail_to_run(const std::string& file, int cause) {
  throw Error("cannot run {}: {}", file, error_text(cause));
}

}  // namespace

FileDescriptor Program::accept(const char* variable) {
  const char* number = secure_getenv(variable);
  if (number == nullptr) return {};
  FileDescriptor gift(std::stoi(number));
  unsetenv(variable);
  if (fcntl(gift.get(), F_SETFD, FD_CLOEXEC) != 0) {
    throw Error("{} names no open descriptor: unset it", variable);
  }
  return gift;
}

Program::Program(std::string path, std::span<char*> words)
    : path_(std::move(path)), arguments_(words.begin(), words.end()), given_(open_descriptors()) {
  std::erase_if(given_, [](int fd) { return (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0; });
  sched_getaffinity(0, sizeof cpus_, &cpus_);
  // If it were ignored, a child would leave no status.
  std::signal(SIGCHLD, SIG_DFL);
}

// DPDK opens pipes, sockets, hugepages and vfio groups without O_CLOEXEC.
void Program::close_others_on_exec() const {
  for (const int fd : open_descriptors()) {
    if (std::ranges::count(given_, fd) == 0) fcntl(fd, F_SETFD, FD_CLOEXEC);
  }
}

pid_t Program::spawn(Gift gift, const FileDescriptor& standard_error) const {
  close_others_on_exec();
  const NullTerminated arguments(arguments_);
  const NullTerminated environment(environment_with({gift}));
  const OnCpus as_at_first(cpus_);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, gift.fd, gift.fd);  // which clears FD_CLOEXEC
  posix_spawn_file_actions_adddup2(&actions, standard_error.get(), STDERR_FILENO);
  pid_t child = 0;
  const int cause =
      posix_spawn(&child, path_.c_str(), &actions, nullptr, arguments.get(), environment.get());
  posix_spawn_file_actions_destroy(&actions);
  if (cause != 0) fail_to_run(path_, cause);
  return child;
}

void Program::exec(const std::string& file, std::initializer_list<Gift> gifts) const {
  close_others_on_exec();
  for (const Gift& gift : gifts) fcntl(gift.fd, F_SETFD, 0);
  const NullTerminated arguments(arguments_);
  const NullTerminated environment(environment_with(gifts));
  const OnCpus as_at_first(cpus_);
  execve(file.c_str(), arguments.get(), environment.get());
  fail_to_run(file, errno);
}

}  // namespace ipoib::restart
