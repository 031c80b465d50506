#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/event_loop.hpp"
#include "manage/api/listing.hpp"

namespace ipoib::api {

// The server's end of one client's socket, with its buffers. No call waits.
class Connection : Pinned {
 public:
  enum class Phase : uint8_t {
    reading,
    queued,     // the request is whole
    waiting,    // for a slow call
    listing,    // the reply is made as the client reads it
    streaming,  // the reply is out, or on its way, and more may follow
    finishing,  // only buffered bytes remain
    closed,
  };

  Connection(EventLoop& loop, FileDescriptor socket, EventLoop::Handler on_ready);

  Phase phase() const { return phase_; }
  int fd() const { return socket_.get(); }
  std::string_view request() const { return input_; }
  size_t unsent() const { return output_.size() - sent_; }

  // The next bytes of the request, which a predecessor may have read.
  void take_input(std::string_view bytes);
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

  // Makes the first slice, and is then finishing if that was all.
  void start_listing(Listing listing);
  bool wants_slice() const { return phase_ == Phase::listing && unsent() == 0; }
  void send_slice();

  // For how long it has waited for its client, counting from the first call that found it waiting.
  Duration waited(Instant now);
  bool is_overdue(Instant now);
  void close() { enter(Phase::closed); }

 private:
  void enter(Phase phase);
  void watch();
  void make_slice();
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
  std::optional<Listing> listing_;
  ListingEncoder encoder_{ListingEncoder::Style::compact};
};

}  // namespace ipoib::api
