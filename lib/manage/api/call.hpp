#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "base/handle.hpp"
#include "manage/api/listing.hpp"
#include "manage/api/protocol.hpp"

namespace ipoib::api {

// Bytes that follow a reply. Destroying it ends the connection once they are sent.
// It may outlive its client and its server.
class Stream : Pinned {
 public:
  virtual ~Stream() = default;
  // All or nothing, and never waits. False if the buffer is full or the client has gone.
  virtual bool write(std::string_view bytes) = 0;
  virtual bool is_open() const = 0;
};

// Valid until its reply is made. Calls that set `is_done` take turns: one starts when
// the one before it has its reply. They run to their end, with no time limit, even if the client
// goes.
class Call : Pinned {
 public:
  virtual const Request& request() const = 0;
  // Keeps the connection open after the reply. Throws Error if too many are kept already.
  virtual std::unique_ptr<Stream> open_stream() = 0;
  // The client's socket, for a successor to inherit and reply on.
  virtual int fd() const { return -1; }
  // If the handler sets this, it is the result.
  std::optional<Listing> listing;
  // With `is_done`, this runs when the call's turn has come. It may throw.
  std::function<void()> commit;
  // Then each advance() asks this, and the reply goes once it is true. It may still throw.
  std::function<bool()> is_done;
  // If set, this then supplies the result.
  std::function<Json()> outcome;

 protected:
  ~Call() = default;
};

}  // namespace ipoib::api
