#include "net/bindings.hpp"

#include "net/port_shared.hpp"
#include "protocol/wire/arp.hpp"
#include "protocol/wire/link_codec.hpp"

namespace ipoib::net {
namespace {

// No interface has it: it is only our place among the port's users.
constexpr InterfaceId bindings_user = only_interface + 1;
constexpr Duration idle_lifetime = 5min;
constexpr Duration question_interval = 1s;
constexpr Duration check_interval = 10s;
constexpr Duration review_interval = 100ms;
constexpr size_t reviews_at_once = 512;

}  // namespace

Bindings::Bindings(const Instant& now, HeldPackets& held, IpoibInterface& interface,
                   Directory& directory, const Claims& claims, QueueFor queue_for)
    : now_(now),
      held_(held),
      interface_(interface),
      directory_(directory),
      claims_(claims),
      queue_for_(std::move(queue_for)) {
  interface_.port().add_user(bindings_user, *this);
}

Bindings::~Bindings() { interface_.port().remove_user(bindings_user); }

std::optional<IpoibAddress> Bindings::link_of(const MacAddress& mac) const {
  if (const Directory::Peer* peer = directory_.find(mac)) return peer->link;
  if (const auto bound = bindings_.find(mac); bound != bindings_.end()) return bound->second.link;
  const auto question = questions_.find(mac);
  return question == questions_.end() ? std::nullopt : question->second.answer;
}

void Bindings::resolve(const MacAddress& mac, std::optional<IpAddress> destination) {
  if (!interface_.is_up()) {
    held_.fail(only_interface, hop_key(mac), Drop::link_down);
  } else if (const std::optional<IpoibAddress> link = link_of(mac)) {
    bind(mac, *link);
  } else if (const std::optional<Origin> stranger = stranger_at(mac)) {
    identify(*stranger);
  } else if (mac.bytes[0] == peer_mac_prefix && destination && destination->is_v4()) {
    probe(mac, *destination);
  } else {
    held_.fail(only_interface, hop_key(mac), Drop::neighbour_unreachable);
  }
}

void Bindings::bind(const MacAddress& mac, const IpoibAddress& link) {
  if (interface_.link() == nullptr) return;
  if (bindings_.size() == capacity && !bindings_.contains(mac)) {
    return held_.fail(only_interface, hop_key(mac), Drop::neighbour_table_full);
  }
  Binding& binding =
      bindings_.try_emplace(mac, Binding{.used = now_, .next_check = now_ + check_interval})
          .first->second;
  binding.link = link;
  interface_.link()->peers.bind(hop_key(mac), link);
}

void Bindings::on_heard(const Directory::Peer& peer) {
  const auto bound = bindings_.find(peer.mac);
  if (bound != bindings_.end()) {
    bound->second.next_check = now_ + check_interval;
    bound->second.unanswered = 0;
  }
  if (bound != bindings_.end() ? bound->second.link != peer.link
                               : held_.has(only_interface, hop_key(peer.mac))) {
    bind(peer.mac, peer.link);
  }
  if (interface_.link() == nullptr || peer.lid == Lid{}) return;
  // A host that asks for us from a new LID must get its answer there.
  interface_.link()->peers.on_heard_from(peer.link.gid, peer.lid);
}

// Null if it was asked about lately, or too many were.
Bindings::Question* Bindings::new_question(const MacAddress& mac) {
  if (!interface_.is_up() || questions_.size() == most_questions) return nullptr;
  const auto [question, is_new] = questions_.try_emplace(mac, Question{.asked = now_});
  return is_new ? &question->second : nullptr;
}

// For an application that was told the MAC and never asks: the answer fills the directory in.
void Bindings::probe(const MacAddress& mac, const IpAddress& address) {
  if (!address.is_unicast() || !probes_.allows(now_) || new_question(mac) == nullptr) return;
  probes_.book(now_);
  interface_.resolver().sender().solicit(source_for(address), address);
}

// A MAC outlasts its peer's reboot, so the application has no cause to ask again. But a QPN does
// not.
void Bindings::check(const MacAddress& mac, Binding& binding) {
  const Directory::Peer* peer = directory_.find(mac);
  if (peer == nullptr || !interface_.is_up()) return;
  const auto address = std::find_if(peer->addresses.rbegin(), peer->addresses.rend(),
                                    std::mem_fn(&IpAddress::is_v4));
  if (address == peer->addresses.rend() || !checks_.take(now_)) return;
  neighbour::Sender& sender = interface_.resolver().sender();
  if (binding.unanswered == 0) {
    // The peer caches the QPN in the request, so that must be its own queue's.
    sender.solicit_from(queue_for_(mac), source_for(*address), *address, binding.link);
  } else {
    sender.solicit(source_for(*address), *address);
  }
  binding.next_check = now_ + question_interval * (1U << std::min(binding.unanswered++, 5U));
}

// Linux answers a request from 0.0.0.0 on every port and never by proxy, so that is the last
// resort. Prefix lengths are unknown here: the claim that shares most leading bits is taken as
// on-link.
IpAddress Bindings::source_for(const IpAddress& target) const {
  std::optional<IpAddress> best;
  const auto distance = [&](const IpAddress& own) { return own.to_v4() ^ target.to_v4(); };
  for (const auto& [own, used] : claims_.all()) {
    if (own.is_v4() && own != target && (!best || distance(own) < distance(*best))) best = own;
  }
  return best.value_or(IpAddress::any(Family::ipv4));
}

void Bindings::identify(Origin stranger) {
  Question* question = new_question(stranger_mac(stranger));
  if (question == nullptr) return;
  const SaMessage query{
      .mask = path_mask::dlid | path_mask::sgid | path_mask::path_count | path_mask::pkey,
      .record = PathRecord{.dlid = stranger.lid, .path_count = 1, .pkey = interface_.pkey()}};
  const auto on_answer = [this, stranger](const SaMessage& answer, Instant /*now*/) {
    if (answer.status != MadStatus::ok) return;
    on_identified(stranger, std::get<PathRecord>(answer.record).dgid);
  };
  question->ticket = interface_.port().sa().submit(fabric::Priority::path, query, on_answer, now_);
}

void Bindings::on_identified(Origin stranger, const Gid& gid) {
  const MacAddress mac = stranger_mac(stranger);
  const IpoibAddress link{0, stranger.qpn, gid};
  if (!is_unicast(link)) return;
  questions_.at(mac).answer = link;
  on_heard(directory_.locate(gid, stranger));
  if (bindings_.contains(mac) || held_.has(only_interface, hop_key(mac))) bind(mac, link);
}

// Returns whether it is still needed.
bool Bindings::review(const MacAddress& mac, Binding& binding) {
  const IpAddress key = hop_key(mac);
  Peers& peers = interface_.link()->peers;
  if (interface_.next_hops().take_used(key, NextHops::Asker::resolver)) {
    binding.used = now_;
    if (now_ >= binding.next_check) check(mac, binding);
  }
  if (now_ - binding.used >= idle_lifetime) {
    interface_.next_hops().withdraw(key);
    peers.unbind(key);
    return false;
  }
  const PathRecord* path = peers.paths().find(binding.link.gid);
  if (path != nullptr && std::exchange(binding.lid, path->dlid) != path->dlid) {
    directory_.locate(binding.link.gid, {path->dlid, binding.link.qpn});
  }
  return true;
}

void Bindings::advance() {
  if (now_ < next_review_ || interface_.link() == nullptr) return;
  next_review_ = now_ + review_interval;
  directory_.set_lmc(interface_.port().status().lmc);
  std::erase_if(questions_, [this](const auto& entry) {
    const Question& question = entry.second;
    return now_ - question.asked >=
           (question.ticket.pending() ? HeldPackets::longest_wait : question_interval);
  });
  auto next = bindings_.upper_bound(last_reviewed_);
  for (size_t left = std::min(reviews_at_once, bindings_.size()); left > 0; --left) {
    if (next == bindings_.end()) next = bindings_.begin();
    last_reviewed_ = next->first;
    next = review(next->first, next->second) ? std::next(next) : bindings_.erase(next);
  }
}

}  // namespace ipoib::net
