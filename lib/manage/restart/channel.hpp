#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "base/handle.hpp"
#include "base/time.hpp"
#include "manage/api/protocol.hpp"

namespace ipoib::restart {

// Named values and descriptors. The two ends may be of different versions, so a name keeps its
// meaning for good, and a reader must do without any name that is added.
class Message {
 public:
  explicit Message(api::Json values = api::Json::object()) : values_(std::move(values)) {}

  api::Json& values() { return values_; }
  const api::Json& values() const { return values_; }
  // Adds a duplicate, and returns the value that stands for it. That is null for no descriptor.
  api::Json attach(const FileDescriptor& descriptor);
  FileDescriptor take(const api::Json& value);

 private:
  friend class Channel;

  api::Json values_;
  std::vector<FileDescriptor> descriptors_;
};

// One end of the connection between a daemon and its successor.
class Channel {
 public:
  explicit Channel(FileDescriptor socket) : socket_(std::move(socket)) {}
  // Throws Error.
  static std::pair<Channel, Channel> make_pair();

  int fd() const { return socket_.get(); }
  // Never waits for the reader, however large the message. False if it could not be sent.
  bool send(const Message& message) const;
  // Nothing if the time is up, or the other end is closed.
  std::optional<Message> receive(Duration patience) const;
  bool is_closed() const;

 private:
  FileDescriptor socket_;
};

}  // namespace ipoib::restart
