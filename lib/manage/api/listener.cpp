#include "manage/api/listener.hpp"

#include <sys/socket.h>

#include "base/error.hpp"
#include "manage/api/socket_path.hpp"

namespace ipoib::api {
namespace {

constexpr mode_t socket_mode = 0660;
constexpr mode_t folder_mode = 0755;
constexpr int backlog = 128;

[[noreturn]] void fail(std::string_view action, const std::string& path) {
  const std::string cause = error_text();
  throw Error("cannot {} {}: {}; give --socket a path that this user can write", action, path,
              cause);
}

FileDescriptor open_socket() {
  FileDescriptor fd(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) throw Error("cannot open the control socket: {}", error_text());
  return fd;
}

void remove_stale_socket(const std::string& path, const sockaddr_un& address) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return;
  if (!S_ISSOCK(status.st_mode)) {
    throw Error("{} exists and is not a socket; move it, or give --socket another path", path);
  }
  const FileDescriptor probe = open_socket();
  if (connect(probe.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
      errno == EAGAIN) {
    throw Error("a daemon is listening on {} already; stop it, or give --socket another path",
                path);
  }
  if (errno != ECONNREFUSED || unlink(path.c_str()) != 0) fail("replace the socket", path);
}

}  // namespace

Listener::MadeFiles::~MadeFiles() {
  for (; !files_.empty(); files_.pop_back()) {
    const File& file = files_.back();
    struct stat status{};
    // A newer daemon may own the path by now. A folder that is not empty stays.
    if (lstat(file.path.c_str(), &status) == 0 && status.st_dev == file.device &&
        status.st_ino == file.inode) {
      std::error_code ignored;
      std::filesystem::remove(file.path, ignored);
    }
  }
}

void Listener::MadeFiles::add(const std::filesystem::path& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) return;
  files_.push_back({std::filesystem::absolute(path), status.st_dev, status.st_ino});
}

Listener::Listener(const std::string& path, FileDescriptor inherited)
    : socket_(std::move(inherited)) {
  if (socket_) {
    made_.add(path);
    return;
  }
  socket_ = open_socket();
  const sockaddr_un address = socket_address(path);
  make_folders(path);
  remove_stale_socket(path, address);
  // bind() gives the file the descriptor's mode less the umask, so it is never open to others.
  if (fchmod(fd(), socket_mode) != 0 ||
      bind(fd(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    fail("create the socket", path);
  }
  made_.add(path);
  if (listen(fd(), backlog) != 0 || chmod(path.c_str(), socket_mode) != 0) fail("listen on", path);
}

void Listener::make_folders(const std::string& path) {
  std::filesystem::path folder;
  for (const auto& part : std::filesystem::path(path).parent_path()) {
    folder /= part;
    if (mkdir(folder.c_str(), folder_mode) == 0) {
      made_.add(folder);
    } else if (errno != EEXIST) {
      fail("create the folder", folder);
    }
  }
}

}  // namespace ipoib::api
