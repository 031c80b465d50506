#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/event_loop.hpp"

namespace ipoib::api {

// The server's end of one client's socket, with its buffers. No call waits.
class Connection : Pinned {
 public:
  enum class Phase : uint8_t {
    reading,
    queued,     // the request is whole
    waiting,    // for a slow call
    streaming,  // the reply is out, or on its way, and more may follow
    finishing,  // only buffered bytes remain
    closed,
  };

  Connection(EventLoop& loop, FileDescriptor socket, EventLoop::Handler on_ready);

  Phase phase() const { return phase_; }
  int fd() const { return socket_.get(); }
  std::string_view request() const { return input_; }
  size_t unsent() const { return output_.size() - sent_; }

  // Reads or sends once, as the phase requires.
  void pump();
  // Goes ahead of whatever the handler has streamed already.
  void reply(std::string line);
  // Replaces whatever the handler has streamed already.
  void refuse(std::string line);

  void start_waiting() { enter(Phase::waiting); }
  void start_stream() { enter(Phase::streaming); }
  bool write_stream(std::string_view bytes);
  void end_stream();

  bool is_overdue(Instant now);

 private:
  void enter(Phase phase);
  void watch();
  void receive();
  void send();
  bool has_hung_up() const;

  FileDescriptor socket_;
  std::optional<EventLoop::Watch> watch_;  // until it is closed
  Phase phase_ = Phase::reading;
  std::optional<Instant> waiting_since_;
  std::string input_;
  std::string output_;
  size_t sent_ = 0;
};

}  // namespace ipoib::api
