#include "protocol/fabric/sa_client.hpp"

namespace ipoib::fabric {
namespace {

constexpr Duration shortest_timeout = 100ms;
constexpr Duration longest_timeout = 750ms;  // before jitter, which may double it
constexpr Duration patience = 1s;
constexpr Duration silence = 3s;
constexpr Duration first_member_get_pause = 5s;
constexpr Duration longest_member_get_pause = 1h;
constexpr size_t unanswered_for_silence = 4;
constexpr uint64_t key_mask = 0xffffff;

// The GID that a record is about.
Gid subject_of(const SaRecord& record) {
  if (const auto* member = std::get_if<McMemberRecord>(&record)) return member->mgid;
  if (const auto* path = std::get_if<PathRecord>(&record)) return path->dgid;
  return {};
}

bool answers(const SaMessage& response, const SaMessage& request) {
  if (response.method != response_to(request.method) ||
      attribute_of(response.record) != attribute_of(request.record)) {
    return false;
  }
  if (request.mask == member_mask::mlid) return true;  // it asks which group has that LID
  if (std::holds_alternative<PathRecord>(request.record) &&
      (request.mask & (path_mask::dgid | path_mask::dlid)) == path_mask::dlid) {
    return true;  // it asks which port has a LID
  }
  // A refusal need not echo the record.
  const Gid subject = subject_of(response.record);
  return subject == subject_of(request.record) ||
         (response.status != MadStatus::ok && subject == Gid{});
}

bool is_member_get(const SaMessage& request) {
  return request.method == MadMethod::get && std::holds_alternative<McMemberRecord>(request.record);
}

void set_own_gid(SaRecord& record, const Gid& gid) {
  if (auto* member = std::get_if<McMemberRecord>(&record)) member->port_gid = gid;
  if (auto* path = std::get_if<PathRecord>(&record)) path->sgid = gid;
}

}  // namespace

std::string_view to_string(SaState state) {
  switch (state) {
    case SaState::port_inactive: return "port inactive";
    case SaState::awaiting_first_answer: return "awaiting first answer";
    case SaState::answering: return "answering";
    case SaState::busy: return "busy";
    case SaState::silent: return "silent";
  }
  return "unknown";
}

SaClient::Ticket::Ticket(Ticket&& other) noexcept
    : client_(std::exchange(other.client_, nullptr)), serial_(other.serial_) {}

SaClient::Ticket& SaClient::Ticket::operator=(Ticket&& other) noexcept {
  Ticket taken(std::move(other));
  std::swap(client_, taken.client_);
  std::swap(serial_, taken.serial_);
  return *this;
}

SaClient::Ticket::~Ticket() {
  if (pending()) client_->erase(Key(serial_ & key_mask));
}

bool SaClient::Ticket::pending() const {
  return client_ != nullptr && client_->find(serial_) != nullptr;
}

bool SaClient::Ticket::was_sent() const {
  return pending() && client_->find(serial_)->attempts > 0;
}

SaClient::SaClient(Send send, uint64_t seed, OnStateChange on_state_change)
    : send_(std::move(send)),
      on_state_change_(std::move(on_state_change)),
      random_(seed),
      next_serial_(random_.next() & key_mask) {}

void SaClient::set_port(const std::optional<SaPort>& port, Instant now) {
  if (port == port_) return;
  port_ = port;
  state_ = port ? SaState::awaiting_first_answer : SaState::port_inactive;
  unanswered_ = 0;
  next_probe_ = now;
  while (const auto key = in_flight_.pop_due(Instant::max())) enqueue(*key);
  pump(now);
  announce_state();
}

SaClient::Ticket SaClient::submit(Priority priority, const SaMessage& message, OnAnswer on_answer,
                                  Instant now) {
  if (queues_[size_t(priority)].size() >= backlog_per_priority) {
    ++counters_.backlog_full;
    return {};
  }
  while (requests_.contains(Key(next_serial_ & key_mask))) ++next_serial_;
  const uint64_t serial = next_serial_++;
  const auto key = Key(serial & key_mask);
  requests_[key] = {.serial = serial,
                    .message = message,
                    .on_answer = std::move(on_answer),
                    .priority = priority};
  const bool may_be_dropped = !answers_member_gets_ && is_member_get(message);
  if (may_be_dropped) deadlines_.set(key, now + member_get_deadline);
  if (!may_be_dropped || now >= next_member_get_) enqueue(key);
  pump(now);
  return {*this, serial};
}

void SaClient::advance(Instant now) {
  while (const auto key = deadlines_.pop_due(now)) give_up(*key, now);
  while (const auto key = in_flight_.pop_due(now)) {
    ++counters_.timeouts;
    enqueue(*key);
  }
  if (unanswered_ >= unanswered_for_silence && now - unanswered_since_ >= silence) {
    state_ = SaState::silent;
  }
  pump(now);
  announce_state();
}

void SaClient::on_mad(Lid from, const Mad& mad, Instant now) {
  const auto message = decode_sa(mad);
  if (!message) {
    ++counters_.malformed;
  } else if (!port_ || from != port_->sm_lid) {
    ++counters_.wrong_sender;
  } else if (message->method == MadMethod::report) {
    on_report(*message, now);
  } else {
    on_response(*message, now);
  }
  pump(now);
  announce_state();
}

void SaClient::on_report(const SaMessage& report, Instant now) {
  const auto* notice = std::get_if<Notice>(&report.record);
  if (notice == nullptr) {
    ++counters_.malformed;
    return;
  }
  ++counters_.reports;
  send_(encode(response_to(report)));
  if (on_notice_) on_notice_(*notice, now);
}

void SaClient::on_response(const SaMessage& response, Instant now) {
  // Every SA has these records. The kernel answers so on a port whose subnet manager has exited.
  if (response.status == MadStatus::unsupported_attribute &&
      (std::holds_alternative<McMemberRecord>(response.record) ||
       std::holds_alternative<PathRecord>(response.record))) {
    ++counters_.unmatched;
    return;
  }
  const auto transaction = uint32_t(response.transaction);
  const uint32_t attempt = transaction & 0xff;
  const auto found = requests_.find(transaction >> 8);
  if (found == requests_.end() || attempt >= found->second.attempts ||
      !answers(response, found->second.message)) {
    ++counters_.unmatched;
    // The answer to a probe that has since been cancelled still shows that the SA is there.
    if (found == requests_.end() && is_response(response.method) &&
        transaction == last_transaction_) {
      note_answer(response.status);
    }
    return;
  }
  note_answer(response.status);
  if (is_busy(response.status)) {
    ++counters_.busy_answers;
    return;
  }
  ++counters_.answers;
  Request& request = found->second;
  const bool overtaken = attempt != ((request.attempts - 1) & 0xff);
  const Duration sample = now - request.last_sent + (overtaken ? longest_timeout : 0s);
  round_trip_ += (std::min(sample, longest_timeout) - round_trip_) / 8;
  answers_member_gets_ |= is_member_get(request.message);
  finish(found->first, response, now);
}

void SaClient::give_up(Key key, Instant now) {
  const Request& request = requests_.at(key);
  if (request.attempts > 0) {
    next_member_get_ = now + random_.back_off(++member_gets_lost_, first_member_get_pause,
                                              longest_member_get_pause);
  }
  SaMessage answer = response_to(request.message);
  answer.status = MadStatus::unsupported_attribute;
  finish(key, answer, now);
}

void SaClient::finish(Key key, const SaMessage& answer, Instant now) {
  const OnAnswer on_answer = std::move(requests_.at(key).on_answer);
  erase(key);
  on_answer(answer, now);
}

void SaClient::note_answer(MadStatus status) {
  state_ = is_busy(status) ? SaState::busy : SaState::answering;
  unanswered_ = 0;
  last_transaction_.reset();
}

void SaClient::announce_state() {
  if (std::exchange(announced_state_, state_) != state_ && on_state_change_) {
    on_state_change_(state_);
  }
}

const SaClient::Request* SaClient::find(uint64_t serial) const {
  const auto found = requests_.find(Key(serial & key_mask));
  return found != requests_.end() && found->second.serial == serial ? &found->second : nullptr;
}

void SaClient::erase(Key key) {
  const auto node = requests_.extract(key);
  const Request& request = node.mapped();
  if (request.place) queues_[size_t(request.priority)].erase(*request.place);
  in_flight_.cancel(key);
  deadlines_.cancel(key);
}

// A repeat waits behind the others, so that a request which the SA ignores blocks nothing.
void SaClient::enqueue(Key key) {
  Request& request = requests_.at(key);
  Queue& queue = queues_[size_t(request.priority)];
  request.place = queue.insert(queue.end(), key);
}

SaClient::Queue* SaClient::next_queue(bool probing) {
  const uint64_t period = probing ? 2 : 4;
  const bool shared_turn = counters_.requests % period == period - 1;
  for (size_t step = 0; step < queues_.size(); ++step) {
    const size_t index = ((shared_turn ? next_shared_turn_ : 0) + step) % queues_.size();
    if (queues_[index].empty()) continue;
    if (shared_turn) next_shared_turn_ = index + 1;
    return &queues_[index];
  }
  return nullptr;
}

bool SaClient::must_probe(Instant now) const {
  return state_ != SaState::answering || unanswered_ >= window ||
         (unanswered_ > 0 && now - unanswered_since_ >= patience);
}

// The jitter spreads repeats out, which keeps an SA that drops its excess supplied with work.
Duration SaClient::timeout(const Request& request, Instant now) {
  const Duration wanted =
      std::max({2 * round_trip_, now - unanswered_since_, Duration(25ms) * request.attempts});
  const Duration least = std::clamp(wanted, shortest_timeout, longest_timeout);
  return random_.between(least, 2 * least);
}

void SaClient::pump(Instant now) {
  while (port_ && in_flight_.size() < window) {
    const bool probing = must_probe(now);
    if (probing && now < next_probe_) return;
    Queue* queue = next_queue(probing);
    if (queue == nullptr) return;
    const Key key = queue->front();
    queue->pop_front();
    transmit(key, now);
    in_flight_.set(key, probing ? next_probe_ : now + timeout(requests_.at(key), now));
  }
}

// Each attempt has its own TID, as the kernel refuses one that it still awaits an answer to.
void SaClient::transmit(Key key, Instant now) {
  Request& request = requests_.at(key);
  last_transaction_ = key << 8 | (request.attempts++ & 0xff);
  request.message.transaction = *last_transaction_;
  request.place.reset();
  request.last_sent = now;
  if (port_) set_own_gid(request.message.record, port_->port_gid);
  if (!deadlines_.contains(key) && unanswered_++ == 0) unanswered_since_ = now;
  next_probe_ = now + probe_interval;
  ++counters_.requests;
  send_(encode(request.message));
}

}  // namespace ipoib::fabric
