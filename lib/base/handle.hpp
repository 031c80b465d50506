#pragma once

#include <unistd.h>

#include <memory>
#include <utility>

namespace ipoib {

template <auto Function>
struct Release {
  void operator()(auto* object) const { Function(object); }
};

// Owns an object of a C library.
template <typename T, auto Function>
using Handle = std::unique_ptr<T, Release<Function>>;

class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int fd) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~FileDescriptor() {
    if (fd_ >= 0) ::close(fd_);
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// A base that forbids copying and moving, for objects that others point at.
struct Pinned {
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
};

}  // namespace ipoib
