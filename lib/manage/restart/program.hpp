#pragma once

#include <sched.h>
#include <sys/types.h>

#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "base/handle.hpp"

namespace ipoib::restart {

// How this process was started, so that another can be started the same way: with its arguments,
// its CPUs and the descriptors that it was given, but with none that it has opened since.
class Program {
 public:
  // One more descriptor for the new program, and the environment variable that holds its number.
  struct Gift {
    const char* variable;
    int fd;
  };
  // The descriptor of a Gift, if this process was given one by that name.
  static FileDescriptor accept(const char* variable);

  // Before EAL, which confines this thread to one CPU.
  Program(std::string path, std::span<char*> words);

  const std::string& path() const { return path_; }

  // These throw Error.
  pid_t spawn(Gift gift, const FileDescriptor& standard_error) const;
  [[noreturn]] void exec(const std::string& file, std::initializer_list<Gift> gifts) const;

 private:
  void close_others_on_exec() const;

  std::string path_;
  std::vector<std::string> arguments_;
  cpu_set_t cpus_{};
  std::vector<int> given_;
};

}  // namespace ipoib::restart
