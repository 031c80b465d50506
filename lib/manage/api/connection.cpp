#include "manage/api/connection.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

#include "manage/api/server.hpp"

namespace ipoib::api {

Connection::Connection(EventLoop& loop, FileDescriptor socket, EventLoop::Handler on_ready)
    : socket_(std::move(socket)), watch_(std::in_place, loop, socket_.get(), std::move(on_ready)) {}

void Connection::pump() {
  if (phase_ == Phase::reading) {
    receive();
  } else if (unsent() > 0) {
    send();
  } else if (phase_ == Phase::finishing || has_hung_up()) {
    enter(Phase::closed);
  }
}

void Connection::reply(std::string line) {
  if (phase_ == Phase::closed) return;
  line += output_;
  output_ = std::move(line);
  enter(phase_ == Phase::streaming ? Phase::streaming : Phase::finishing);
  send();
}

void Connection::refuse(std::string line) {
  if (phase_ == Phase::closed) return;
  output_.clear();
  listing_.reset();
  phase_ = Phase::finishing;
  reply(std::move(line));
}

bool Connection::write_stream(std::string_view bytes) {
  if (phase_ != Phase::streaming || unsent() + bytes.size() > Server::max_stream_buffer) {
    return false;
  }
  const bool was_idle = unsent() == 0;
  output_ += bytes;
  if (was_idle) watch();
  return true;
}

void Connection::end_stream() {
  if (phase_ == Phase::streaming) enter(Phase::finishing);
}

void Connection::start_listing(Listing listing) {
  listing_ = std::move(listing);
  output_ = result_start();
  make_slice();
}

void Connection::send_slice() {
  make_slice();
  if (unsent() > 0) send();
}

void Connection::make_slice() {
  Listing& listing = listing_.value();
  listing.next_slice(
      [this](const std::string& table, const Json& rows) { output_ += encoder_.add(table, rows); });
  if (listing.has_ended()) output_.append(encoder_.finish()).append(result_end);
  enter(listing.has_ended() ? Phase::finishing : Phase::listing);
}

Duration Connection::waited(Instant now) {
  if (phase_ != Phase::reading && unsent() == 0) return {};
  if (!waiting_since_) waiting_since_ = now;
  return now - *waiting_since_;
}

bool Connection::is_overdue(Instant now) {
  const Duration wait = waited(now);
  // A listing holds one slice, and its reader may be a person with a pager.
  if (listing_) return false;
  return wait >= (phase_ == Phase::reading ? Server::request_timeout : Server::reply_timeout);
}

void Connection::enter(Phase phase) {
  phase_ = phase;
  waiting_since_.reset();
  watch();
}

void Connection::watch() {
  // epoll reports a hang-up whatever the mask.
  if (phase_ == Phase::closed) return watch_.reset();
  uint32_t events = 0;
  if (phase_ == Phase::finishing || unsent() > 0) events = EPOLLOUT;
  watch_->set_events(events);
}

void Connection::receive() {
  std::array<char, max_request_size + 1> block;
  const ssize_t count = recv(socket_.get(), block.data(), block.size() - input_.size(), 0);
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (count < 0 || (count == 0 && input_.empty())) {
    enter(Phase::closed);
    return;
  }
  take_input(count == 0 ? "\n" : std::string_view(block.data(), count));
}

void Connection::take_input(std::string_view bytes) {
  const size_t newline = bytes.find('\n');
  input_ += bytes.substr(0, newline);
  // An overlong request is queued too, so that it gets an error reply.
  if (newline != std::string_view::npos || input_.size() > max_request_size) enter(Phase::queued);
}

void Connection::send() {
  const ssize_t count = ::send(socket_.get(), &output_[sent_], unsent(), MSG_NOSIGNAL);
  if (count < 0) {
    if (errno != EAGAIN && errno != EINTR) enter(Phase::closed);
    return;
  }
  sent_ += count;
  if (phase_ == Phase::finishing) {
    if (unsent() == 0) enter(Phase::closed);
    return;
  }
  if (sent_ >= unsent()) output_.erase(0, std::exchange(sent_, 0));
  // A stream lasts for as long as its reader makes progress.
  enter(phase_);
}

bool Connection::has_hung_up() const {
  pollfd query{.fd = socket_.get()};
  return poll(&query, 1, 0) > 0;
}

}  // namespace ipoib::api
