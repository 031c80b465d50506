#pragma once

#include <string>
#include <vector>

#include "base/error.hpp"
#include "base/handle.hpp"
#include "base/time.hpp"
#include "manage/api/protocol.hpp"

namespace ipoib::api {

class NoDaemon : public Error {
 public:
  using Error::Error;
};

// One request to the daemon. Calls wait, and throw Error with cause and remedy.
class Client {
 public:
  // Connects to the first of the paths that has a daemon, or throws NoDaemon.
  explicit Client(const std::vector<std::string>& paths, Duration patience = 30s);

  Json call(const Request& request);
  // The same for a listing, which it hands over page by page.
  void list(const Request& request, const RowHandler& on_page);
  // The next bytes after the reply, however long they take. Empty at the end.
  std::string read_stream();
  // For a signal handler to shut down, which ends the stream.
  int fd() const { return socket_.get(); }

 private:
  bool try_connect(const std::string& path, Duration patience);
  void send_request(const Request& request);
  // False at the end.
  bool receive();
  [[noreturn]] void fail() const;

  FileDescriptor socket_;
  std::string path_;
  std::string received_;
};

}  // namespace ipoib::api
