#pragma once

#include <fcntl.h>
#include <sched.h>

#include <array>
#include <cstdio>
#include <string>

#include "base/error.hpp"
#include "base/handle.hpp"

namespace ipoib {

// Moves the calling thread into a new network namespace, and back at the end.
class NetworkNamespace : Pinned {
 public:
  NetworkNamespace() : outer_(current()) {
    if (unshare(CLONE_NEWNET) == 0) own_ = current();
  }
  ~NetworkNamespace() { setns(outer_.get(), CLONE_NEWNET); }

  // False without the privilege.
  explicit operator bool() const { return bool(own_); }
  // For `ip link set ... netns`.
  std::string path() const { return fmt::format("/proc/{}/fd/{}", getpid(), own_.get()); }
  void enter() const {
    if (setns(own_.get(), CLONE_NEWNET) != 0) throw Error("setns: {}", error_text());
  }

  // Enters the namespace and returns what the commands print. Throws if one fails.
  std::string run(const std::string& commands) const {
    enter();
    FILE* pipe = popen(("exec 2>&1; set -e; PATH=$PATH:/usr/sbin; " + commands).c_str(), "r");
    std::string output;
    std::array<char, 256> line{};
    while (fgets(line.data(), line.size(), pipe) != nullptr) output += line.data();
    if (pclose(pipe) != 0) throw Error("{}: {}", commands, output);
    return output;
  }

 private:
  static FileDescriptor current() {
    return FileDescriptor(open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
  }

  FileDescriptor outer_;
  FileDescriptor own_;
};

}  // namespace ipoib
