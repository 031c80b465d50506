#include "manage/api/server.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/error.hpp"
#include "base/token_bucket.hpp"
#include "manage/api/connection.hpp"
#include "manage/api/listener.hpp"
#include "manage/api/slow_calls.hpp"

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

FileDescriptor duplicate_socket(int fd) {
  FileDescriptor copy(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) throw Error("cannot hand the control socket over: {}", error_text());
  return copy;
}

}  // namespace

class Server::State : Pinned {
 public:
  State(EventLoop& loop, const std::string& path, Handler handler, Sockets inherited)
      : loop_(loop),
        handler_(std::move(handler)),
        listener_(path, std::move(inherited.listener)),
        watch_(loop, listener_.fd(), [this] { accept_client(); }),
        turn_watch_(loop, has_work_.fd(), [this] { take_turn(); }),
        slow_calls_([this](uint64_t id, std::string line) {
          respond(id, [&](Connection& connection) { reply(connection, std::move(line)); });
        }) {
    for (auto& [socket, input] : inherited.clients) {
      clients_.at(add_client(std::move(socket)))->take_input(input);
    }
  }

  void advance(Instant now) {
    now_ = now;
    std::erase_if(clients_, [now](const auto& client) { return client.second->is_overdue(now); });
    slow_calls_.advance();
    ask_for_turn();
    if (std::exchange(is_paused_, false)) watch_.set_events(EPOLLIN);
  }

  Sockets copy_sockets() const {
    Sockets sockets{duplicate_socket(listener_.fd())};
    for (const auto& [id, client] : clients_) {
      const bool is_whole = client->phase() == Phase::queued ||
                            (client->phase() == Phase::waiting && !slow_calls_.is_under_way(id));
      if (!is_whole && client->phase() != Phase::reading) continue;
      sockets.clients.emplace_back(duplicate_socket(client->fd()),
                                   std::string(client->request()) + (is_whole ? "\n" : ""));
    }
    return sockets;
  }

 private:
  // By order of arrival.
  using Clients = std::map<uint64_t, std::shared_ptr<Connection>>;

  static Phase phase_of(const Clients::value_type& client) { return client.second->phase(); }
  static bool wants_slice(const Clients::value_type& client) {
    return client.second->wants_slice();
  }

  Clients::iterator oldest(Phase phase) { return std::ranges::find(clients_, phase, phase_of); }
  size_t count(Phase phase) const { return std::ranges::count(clients_, phase, phase_of); }

  // Evicts a client that is slow to send or to read, so that idle ones cannot lock others out.
  bool make_room_for_client() {
    if (clients_.size() < max_clients) return true;
    const auto idle = std::ranges::find_if(clients_, [](const auto& client) {
      return phase_of(client) == Phase::reading || phase_of(client) == Phase::finishing;
    });
    if (idle == clients_.end()) return false;
    clients_.erase(idle);
    return true;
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

  // After a listing has started.
  void limit_listings() {
    if (count(Phase::listing) <= max_listings) return;
    const auto waited = [this](const auto& client) {
      return phase_of(client) == Phase::listing ? client.second->waited(now_) : Duration{};
    };
    const auto slowest = std::ranges::max_element(clients_, {}, waited);
    if (waited(*slowest) < listing_patience) {
      throw Error("{} long listings are being read already; try again later", max_listings);
    }
    clients_.erase(slowest);
  }

  // Until the next advance(). Meanwhile clients wait in the kernel's backlog.
  void pause() {
    is_paused_ = true;
    watch_.set_events(0);
  }

  uint64_t add_client(FileDescriptor socket) {
    const uint64_t id = next_id_++;
    clients_.emplace(
        id, std::make_shared<Connection>(loop_, std::move(socket), [this, id] { on_ready(id); }));
    return id;
  }

  void accept_client() {
    if (!connections_.allows(now_) || !make_room_for_client()) return pause();
    connections_.book(now_);
    FileDescriptor socket(accept4(listener_.fd(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) return pause();
    try {
      on_ready(add_client(std::move(socket)));
    } catch (const Error&) {  // epoll is full: the client sees its connection close
      pause();
    }
  }

  void on_ready(uint64_t id) {
    Connection& connection = *clients_.at(id);
    connection.pump();
    if (connection.phase() == Phase::closed) clients_.erase(id);
    ask_for_turn();
  }

  void ask_for_turn() {
    if ((requests_.allows(now_) && count(Phase::queued) > 0) ||
        std::ranges::any_of(clients_, wants_slice)) {
      has_work_.ring();
    }
  }

  void take_turn() {
    has_work_.clear();
    if (const auto next = oldest(Phase::queued); next != clients_.end() && requests_.take(now_)) {
      const uint64_t id = next->first;
      respond(id, [&](Connection& connection) { answer(id, connection); });
    }
    continue_listing();
    ask_for_turn();
  }

  void answer(uint64_t id, Connection& connection) {
    auto call = std::make_shared<ConnectionCall>(clients_.at(id), count(Phase::streaming));
    const Json result = handler_(*call);
    if (call->listing) {
      connection.start_listing(std::move(*call->listing));
      limit_listings();
      connection.pump();
    } else if (call->is_done) {
      if (slow_calls_.size() >= max_slow_calls) {
        throw Error("{} commands are waiting for their turn already; try again later",
                    max_slow_calls);
      }
      connection.start_waiting();
      slow_calls_.add(id, std::move(call), result);
    } else {
      reply(connection, encode_result(result));
    }
  }

  // They take turns.
  void continue_listing() {
    auto next = std::find_if(clients_.upper_bound(last_listed_), clients_.end(), wants_slice);
    if (next == clients_.end()) next = std::ranges::find_if(clients_, wants_slice);
    if (next == clients_.end()) return;
    last_listed_ = next->first;
    Connection& connection = *next->second;
    try {
      connection.send_slice();
    } catch (const std::exception&) {  // too late for a reason: the client sees the line break off
      connection.close();
    }
    if (connection.phase() == Phase::closed) clients_.erase(next);
  }

  void reply(Connection& connection, std::string line) {
    make_room_for_reply(line.size());
    connection.reply(std::move(line));
  }

  // Sends the client what `action` throws. Does nothing if the client has gone.
  void respond(uint64_t id, const std::function<void(Connection&)>& action) {
    if (!clients_.contains(id)) return;
    const std::shared_ptr<Connection> connection = clients_.at(id);
    try {
      action(*connection);
    } catch (const std::exception& error) {
      connection->refuse(encode_error(error.what()));
    }
    if (connection->phase() == Phase::closed) clients_.erase(id);
  }

  EventLoop& loop_;
  Handler handler_;
  Listener listener_;
  EventLoop::Watch watch_;
  bool is_paused_ = false;
  Doorbell has_work_;
  EventLoop::Watch turn_watch_;
  SlowCalls slow_calls_;
  TokenBucket connections_{connections_per_second, int{max_clients}};
  TokenBucket requests_{requests_per_second, request_burst};
  Instant now_;  // of the last advance()
  Clients clients_;
  uint64_t next_id_ = 0;
  uint64_t last_listed_ = 0;
};

Server::Server(EventLoop& loop, const std::string& path, Handler handler, Sockets inherited)
    : state_(std::make_unique<State>(loop, path, std::move(handler), std::move(inherited))) {}

Server::~Server() = default;

void Server::advance(Instant now) { state_->advance(now); }

Server::Sockets Server::copy_sockets() const { return state_->copy_sockets(); }

}  // namespace ipoib::api
