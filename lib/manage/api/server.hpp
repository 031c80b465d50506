#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "base/background.hpp"
#include "manage/api/protocol.hpp"
#include "manage/api/socket_path.hpp"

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

// Valid until its reply is made. Calls that set `later` or `is_done` take turns: one starts when
// the one before it has its reply. They run to their end, with no time limit, even if the client
// goes.
class Call : Pinned {
 public:
  virtual const Request& request() const = 0;
  // Keeps the connection open after the reply. Throws Error if too many are kept already.
  virtual std::unique_ptr<Stream> open_stream() = 0;
  // The client's socket, for a successor to inherit and reply on.
  virtual int fd() const { return -1; }
  // If the handler sets this, it runs on the background thread and supplies the result.
  std::function<Json()> later;
  // If that succeeds, this then runs on the loop's thread, and may still throw.
  std::function<void()> commit;
  // Then each advance() asks this, and the reply goes once it is true. It may still throw.
  std::function<bool()> is_done;

 protected:
  ~Call() = default;
};

// The control socket. It never waits for a client.
class Server : Pinned {
 public:
  // Returns the result, or throws Error to refuse.
  using Handler = std::function<Json(Call&)>;

  static constexpr size_t max_clients = 64;
  static constexpr size_t max_streams = 8;
  static constexpr size_t max_slow_calls = 16;
  static constexpr size_t max_stream_buffer = size_t{4} << 20;
  static constexpr size_t max_buffered_replies = size_t{64} << 20;  // of all clients together
  static constexpr Duration request_timeout = 5s;
  static constexpr Duration reply_timeout = 30s;
  static constexpr int connections_per_second = 2000;
  static constexpr int requests_per_second = 200;
  static constexpr int request_burst = 32;
  // A large reply counts as one more request for each of these.
  static constexpr size_t reply_bytes_per_request = size_t{64} << 10;

  // Throws Error if the path is taken or out of reach.
  // Without `background`, no handler may set `later`.
  Server(EventLoop& loop, const std::string& path, Handler handler,
         Background* background = nullptr);
  ~Server();

  // Drops clients that are out of time, and serves those that the rate limit held back.
  void advance(Instant now);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ipoib::api
