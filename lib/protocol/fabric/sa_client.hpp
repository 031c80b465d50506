#pragma once

#include <array>
#include <functional>
#include <list>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "base/handle.hpp"
#include "protocol/fabric/timing.hpp"
#include "protocol/wire/sa.hpp"

namespace ipoib::fabric {

struct SaPort {
  Gid port_gid;
  Lid sm_lid{};

  bool operator==(const SaPort&) const = default;
};

enum class SaState : uint8_t { port_inactive, awaiting_first_answer, answering, busy, silent };
std::string_view to_string(SaState state);

// Most urgent first. A fixed share of requests goes round all of them, so none starves.
enum class Priority : uint8_t { broadcast_join, join, path, solicitation, background };

struct SaCounters {
  uint64_t requests = 0;  // MADs sent, repeats included
  uint64_t timeouts = 0;
  uint64_t answers = 0;
  uint64_t busy_answers = 0;
  uint64_t reports = 0;
  uint64_t malformed = 0;
  uint64_t wrong_sender = 0;
  uint64_t unmatched = 0;  // mostly duplicates, and answers to cancelled requests
  uint64_t backlog_full = 0;
};

// All the SA traffic of one port. It repeats each request until it is answered or cancelled.
//
// While the SA answers, `window` requests are in flight, so the SA sets the pace. Before its first
// answer, after "busy", and after a second or a whole window without an answer, the port sends one
// request every `probe_interval`; any answer releases the rest at once.
//
// With SR-IOV, mlx4 drops every Get of an MCMemberRecord. So until one has been answered, their
// silence is not held against the SA, and each ends after `member_get_deadline` with the status
// `unsupported_attribute`. Fewer and fewer are then sent at all, since the kernel logs each.
//
// It must outlive its tickets, and so the Traps, Groups and Paths that use it.
class SaClient : Pinned {
 public:
  static constexpr size_t window = 64;
  static constexpr size_t backlog_per_priority = 1 << 18;
  static constexpr Duration probe_interval = 750ms;
  static constexpr Duration member_get_deadline = 2s;

  // To the current SM. It must not call back into the client.
  using Send = std::function<void(const Mad&)>;
  using OnStateChange = std::function<void(SaState)>;
  // Gets any status but busy. With `ok`, the record has the type that was asked for.
  using OnAnswer = std::function<void(const SaMessage&, Instant)>;
  using OnNotice = std::function<void(const Notice&, Instant)>;

  // Destroying or overwriting it cancels the request.
  class Ticket {
   public:
    Ticket() = default;
    Ticket(Ticket&& other) noexcept;
    Ticket& operator=(Ticket&& other) noexcept;
    ~Ticket();

    bool pending() const;
    bool was_sent() const;

   private:
    friend SaClient;
    Ticket(SaClient& client, uint64_t serial) : client_(&client), serial_(serial) {}

    SaClient* client_ = nullptr;
    uint64_t serial_ = 0;
  };

  // Give each run its own seed, so that answers meant for an earlier process match nothing.
  SaClient(Send send, uint64_t seed, OnStateChange on_state_change = {});

  // Nothing while the port is not active: requests then wait. Repeating a value is free.
  void set_port(const std::optional<SaPort>& port, Instant now);
  // Every MAD of the SA's class, Reports included.
  void on_mad(Lid from, const Mad& mad, Instant now);
  void advance(Instant now);

  // The client fills in the TID and our own GID. If the backlog is full, the ticket is not pending.
  [[nodiscard]] Ticket submit(Priority priority, const SaMessage& message, OnAnswer on_answer,
                              Instant now);
  void set_notice_handler(OnNotice handler) { on_notice_ = std::move(handler); }

  SaState state() const { return state_; }
  const std::optional<SaPort>& port() const { return port_; }
  const SaCounters& counters() const { return counters_; }
  size_t in_flight() const { return in_flight_.size(); }
  size_t backlog() const { return requests_.size() - in_flight_.size(); }

 private:
  using Key = uint32_t;  // the low 24 bits of a serial; a TID is these and the attempt
  using Queue = std::list<Key>;

  struct Request {
    uint64_t serial = 0;
    SaMessage message;
    OnAnswer on_answer;
    Priority priority{};
    uint32_t attempts = 0;
    Instant last_sent;
    std::optional<Queue::iterator> place;  // while it waits
  };

  const Request* find(uint64_t serial) const;
  void erase(Key key);
  void finish(Key key, const SaMessage& answer, Instant now);
  void give_up(Key key, Instant now);
  void enqueue(Key key);
  Queue* next_queue(bool probing);
  bool must_probe(Instant now) const;
  Duration timeout(const Request& request, Instant now);
  void transmit(Key key, Instant now);
  void pump(Instant now);
  void on_report(const SaMessage& report, Instant now);
  void on_response(const SaMessage& response, Instant now);
  void note_answer(MadStatus status);
  void announce_state();

  Send send_;
  OnStateChange on_state_change_;
  OnNotice on_notice_;
  Random random_;
  std::optional<SaPort> port_;
  SaState state_ = SaState::port_inactive;
  SaState announced_state_ = SaState::port_inactive;
  SaCounters counters_;

  std::unordered_map<Key, Request> requests_;
  std::array<Queue, size_t(Priority::background) + 1> queues_;
  Agenda<Key> in_flight_;
  uint64_t next_serial_;
  size_t next_shared_turn_ = 0;

  bool answers_member_gets_ = false;
  Agenda<Key> deadlines_;  // of those submitted before that was known
  uint32_t member_gets_lost_ = 0;
  Instant next_member_get_ = Instant::min();

  Duration round_trip_{};
  size_t unanswered_ = 0;  // MADs sent since the last answer
  Instant unanswered_since_;
  Instant next_probe_ = Instant::min();
  std::optional<uint32_t> last_transaction_;
};

}  // namespace ipoib::fabric
