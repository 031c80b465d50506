#include "manage/api/server.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/error.hpp"
#include "base/token_bucket.hpp"
#include "manage/api/connection.hpp"
#include "manage/api/listener.hpp"

namespace ipoib::api {

namespace {

using Phase = Connection::Phase;

class ConnectionStream final : public Stream {
 public:
  explicit ConnectionStream(const std::shared_ptr<Connection>& connection)
      : connection_(connection) {
    connection->start_stream();
  }
  ~ConnectionStream() override {
    if (const auto connection = connection_.lock()) connection->end_stream();
  }

  bool write(std::string_view bytes) override {
    const auto connection = connection_.lock();
    return connection && connection->write_stream(bytes);
  }
  bool is_open() const override {
    const auto connection = connection_.lock();
    return connection && connection->phase() == Phase::streaming;
  }

 private:
  std::weak_ptr<Connection> connection_;
};

class ConnectionCall final : public Call {
 public:
  ConnectionCall(std::shared_ptr<Connection> connection, size_t open_streams)
      : connection_(std::move(connection)),
        request_(parse_request(connection_->request())),
        open_streams_(open_streams) {}

  const Request& request() const override { return request_; }
  int fd() const override { return connection_->fd(); }
  std::unique_ptr<Stream> open_stream() override {
    if (open_streams_ >= Server::max_streams) {
      throw Error("{} clients are streaming already; stop one", open_streams_);
    }
    return std::make_unique<ConnectionStream>(connection_);
  }

 private:
  std::shared_ptr<Connection> connection_;
  Request request_;
  size_t open_streams_;
};

}  // namespace

class Server::State : Pinned {
 public:
  State(EventLoop& loop, const std::string& path, Handler handler, Background* background)
      : loop_(loop),
        handler_(std::move(handler)),
        background_(background),
        listener_(path),
        watch_(loop, listener_.fd(), [this] { accept_client(); }) {}

  void advance(Instant now) {
    now_ = now;
    std::erase_if(clients_, [now](const auto& client) { return client.second->is_overdue(now); });
    advance_slow_call();
    serve_queued();
    if (std::exchange(is_paused_, false)) watch_.set_events(EPOLLIN);
  }

 private:
  // By order of arrival.
  using Clients = std::map<uint64_t, std::shared_ptr<Connection>>;

  struct SlowCall {
    enum class Stage : uint8_t { queued, in_background, committed };

    uint64_t id;
    std::shared_ptr<Connection> connection;
    std::shared_ptr<Call> call;
    std::shared_ptr<std::string> line;  // the reply, unless something throws
    Stage stage = Stage::queued;
  };

  Clients::iterator oldest(Phase phase) {
    return std::ranges::find(clients_, phase,
                             [](const auto& client) { return client.second->phase(); });
  }

  bool drop_oldest(Phase phase) {
    const auto found = oldest(phase);
    if (found == clients_.end()) return false;
    clients_.erase(found);
    return true;
  }

  // Evicts a client that is slow to send or to read, so that idle ones cannot lock others out.
  bool make_room_for_client() {
    return clients_.size() < max_clients || drop_oldest(Phase::reading) ||
           drop_oldest(Phase::finishing);
  }

  void make_room_for_reply(size_t size) {
    if (size > max_buffered_replies) {
      throw Error("the reply is larger than {} MiB; ask for less", max_buffered_replies >> 20);
    }
    // Newest first, so that the oldest are the ones to go.
    std::vector<uint64_t> stuck;
    for (const auto& [id, client] : std::views::reverse(clients_)) {
      if (client->phase() != Phase::finishing) continue;
      size += client->unsent();
      if (size > max_buffered_replies) stuck.push_back(id);
    }
    for (const uint64_t id : stuck) clients_.erase(id);
  }

  // Until the next advance(). Meanwhile clients wait in the kernel's backlog.
  void pause() {
    is_paused_ = true;
    watch_.set_events(0);
  }

  void accept_client() {
    if (!connections_.allows(now_) || !make_room_for_client()) {
      pause();
      return;
    }
    connections_.book(now_);
    FileDescriptor socket(accept4(listener_.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
      pause();
      return;
    }
    const uint64_t id = next_id_++;
    try {
      clients_.emplace(
          id, std::make_shared<Connection>(loop_, std::move(socket), [this, id] { on_ready(id); }));
    } catch (const Error&) {  // epoll is full: the client sees its connection close
      pause();
      return;
    }
    on_ready(id);
  }

  void on_ready(uint64_t id) {
    const auto found = clients_.find(id);
    if (found == clients_.end()) return;  // it left while its answer was being made
    Connection& connection = *found->second;
    connection.pump();
    if (connection.phase() == Phase::closed) {
      clients_.erase(id);
    } else if (connection.phase() == Phase::queued) {
      serve_queued();
    }
  }

  // One at a time, so that the control core's other work comes in between.
  void serve_queued() {
    const auto next = oldest(Phase::queued);
    if (next == clients_.end() || !requests_.take(now_)) return;
    const auto is_stream = [](const auto& client) {
      return client.second->phase() == Phase::streaming;
    };
    const uint64_t id = next->first;
    const std::shared_ptr<Connection> connection = next->second;
    respond(id, *connection, [&]() -> std::optional<std::string> {
      auto call =
          std::make_unique<ConnectionCall>(connection, std::ranges::count_if(clients_, is_stream));
      const Json result = handler_(*call);
      if (!call->later && !call->is_done) return encode_result(result);
      if (slow_calls_.size() >= max_slow_calls) {
        throw Error("{} commands are waiting for their turn already; try again later",
                    slow_calls_.size());
      }
      connection->start_waiting();
      slow_calls_.push_back(
          {id, connection, std::move(call), std::make_shared<std::string>(encode_result(result))});
      return std::nullopt;
    });
    if (slow_calls_.size() == 1 && slow_calls_.front().id == id) advance_slow_call();
  }

  void advance_slow_call() {
    if (slow_calls_.empty()) return;
    SlowCall& slow = slow_calls_.front();
    if (slow.stage == SlowCall::Stage::committed) {
      continue_slow_call([] {});
    } else if (!slow.call->later && slow.stage == SlowCall::Stage::queued) {
      commit_slow_call([] {});
    } else if (slow.stage == SlowCall::Stage::queued) {
      slow.stage = SlowCall::Stage::in_background;
      background_->submit(
          [line = slow.line, &later = slow.call->later] { *line = encode_result(later()); },
          [this](std::future<void> outcome) { commit_slow_call([&] { outcome.get(); }); });
    }
  }

  void commit_slow_call(const std::function<void()>& check) {
    SlowCall& slow = slow_calls_.front();
    slow.stage = SlowCall::Stage::committed;
    continue_slow_call([&] {
      check();
      if (slow.call->commit) slow.call->commit();
    });
  }

  // Replies if `step` throws, or if the call is done after it.
  void continue_slow_call(const std::function<void()>& step) {
    const SlowCall& slow = slow_calls_.front();
    bool is_over = true;
    respond(slow.id, *slow.connection, [&]() -> std::optional<std::string> {
      step();
      is_over = !slow.call->is_done || slow.call->is_done();
      return is_over ? std::optional(std::move(*slow.line)) : std::nullopt;
    });
    if (is_over) slow_calls_.pop_front();
  }

  // Sends the line that `make` gives, if it gives one, or else what it throws.
  void respond(uint64_t id, Connection& connection, const auto& make) {
    try {
      if (std::optional<std::string> line = make()) {
        requests_.book(now_, int(line->size() / reply_bytes_per_request));
        make_room_for_reply(line->size());
        connection.reply(std::move(*line));
      }
    } catch (const std::exception& error) {
      connection.refuse(encode_error(error.what()));
    }
    if (connection.phase() == Phase::closed) clients_.erase(id);
  }

  EventLoop& loop_;
  Handler handler_;
  Background* background_;
  Listener listener_;
  EventLoop::Watch watch_;
  bool is_paused_ = false;
  std::deque<SlowCall> slow_calls_;  // only the first is under way
  TokenBucket connections_{connections_per_second, int{max_clients}};
  TokenBucket requests_{requests_per_second, request_burst};
  Instant now_;  // of the last advance()
  Clients clients_;
  uint64_t next_id_ = 0;
};

Server::Server(EventLoop& loop, const std::string& path, Handler handler, Background* background)
    : state_(std::make_unique<State>(loop, path, std::move(handler), background)) {}

Server::~Server() = default;

void Server::advance(Instant now) { state_->advance(now); }

}  // namespace ipoib::api
