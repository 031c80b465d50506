#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/event_loop.hpp"
#include "manage/api/call.hpp"
#include "manage/api/socket_path.hpp"

namespace ipoib::api {

// The control socket. It never waits for a client. In each round of the loop it answers one request
// and makes one slice of one listing, so that the control core's other work comes in between.
//
// The most that it holds for clients is max_buffered_replies, a buffer for each stream, a slice for
// each listing, and a request for each client.
class Server : Pinned {
 public:
  // Returns the result, or throws Error to refuse.
  using Handler = std::function<Json(Call&)>;

  // For a successor.
  struct Sockets {
    FileDescriptor listener;
    // Those that await an answer, in order, each with what it has sent.
    std::vector<std::pair<FileDescriptor, std::string>> clients;
  };

  static constexpr size_t max_clients = 128;
  // These may last for ever, so they must leave most of the places to others.
  static constexpr size_t max_streams = 8;
  static constexpr size_t max_slow_calls = 16;
  static constexpr size_t max_listings = 32;
  static constexpr size_t max_stream_buffer = size_t{4} << 20;
  static constexpr size_t max_buffered_replies = size_t{64} << 20;  // of all clients together
  static constexpr Duration request_timeout = 5s;
  static constexpr Duration reply_timeout = 30s;
  // A listing that is not read for this long must give its place to one that has none.
  static constexpr Duration listing_patience = 250ms;
  static constexpr int connections_per_second = 2000;
  static constexpr int requests_per_second = 1000;
  static constexpr int request_burst = 32;

  // Throws Error if the path is taken or out of reach.
  Server(EventLoop& loop, const std::string& path, Handler handler, Sockets inherited = {});
  ~Server();

  // Drops clients that are out of time, and serves those that the rate limit held back.
  void advance(Instant now);
  // Duplicates, without the client of the slow call that is under way. Throws Error.
  Sockets copy_sockets() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ipoib::api
