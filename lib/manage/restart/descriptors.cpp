#include "manage/restart/descriptors.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <cstdio>

#include "base/system_files.hpp"

namespace ipoib::restart {
namespace {

// Zero if it is no socket.
int socket_option(int fd, int option) {
  int value = 0;
  socklen_t size = sizeof value;
  getsockopt(fd, SOL_SOCKET, option, &value, &size);
  return value;
}

std::string telemetry_path() {
  for (const int fd : open_descriptors()) {
    if (socket_option(fd, SO_DOMAIN) != AF_UNIX || socket_option(fd, SO_ACCEPTCONN) == 0) continue;
    sockaddr_un address{};
    socklen_t size = sizeof address - 1;
    getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size);
    const Path path(address.sun_path);
    if (path.stem() == "dpdk_telemetry") return path;
  }
  return {};
}

}  // namespace

std::vector<int> open_descriptors() {
  std::vector<int> descriptors;
  for (const Path& entry : children_of("/proc/self/fd")) {
    const int fd = std::stoi(entry.filename());
    // The listing includes the one by which it was read.
    if (fcntl(fd, F_GETFD) >= 0) descriptors.push_back(fd);
  }
  return descriptors;
}

FileDescriptor duplicate(int fd) { return FileDescriptor(fcntl(fd, F_DUPFD_CLOEXEC, 0)); }

std::string contents_of(const FileDescriptor& file) {
  struct stat status{};
  fstat(file.get(), &status);
  std::string bytes(status.st_size, '\0');
  bytes.resize(std::max<ssize_t>(pread(file.get(), bytes.data(), bytes.size(), 0), 0));
  return bytes;
}

bool has_hung_up(const FileDescriptor& end) {
  pollfd state{.fd = end.get()};
  return poll(&state, 1, 0) > 0 && (state.revents & POLLHUP) != 0;
}

std::vector<FileDescriptor> hold_packet_sockets() {
  std::vector<FileDescriptor> held;
  for (const int fd : open_descriptors()) {
    if (socket_option(fd, SO_DOMAIN) == AF_PACKET) held.push_back(duplicate(fd));
  }
  return held;
}

TelemetryAside::TelemetryAside() : path_(telemetry_path()) {
  if (!path_.empty() && std::rename(path_.c_str(), aside().c_str()) != 0) path_.clear();
}

TelemetryAside::~TelemetryAside() {
  if (!path_.empty()) std::rename(aside().c_str(), path_.c_str());
}

void TelemetryAside::remove() const {
  if (!path_.empty()) unlink(aside().c_str());
}

}  // namespace ipoib::restart
