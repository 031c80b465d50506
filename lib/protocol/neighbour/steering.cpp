#include "protocol/neighbour/steering.hpp"

#include <algorithm>

namespace ipoib::neighbour {
namespace {

// Long enough that the unicasts cannot arrive before the broadcast that they correct.
constexpr Duration spread_delay = 400ms;
// Requests come in series. This outlasts the pauses between those for an absent host.
constexpr Duration locking_time = 5s;

}  // namespace

void Steering::set_worker_count(size_t count) {
  count = std::max<size_t>(count, 1);
  if (count == loads_.size()) return;
  loads_.assign(count, 0);
  for (auto& [gid, assignment] : peers_) assignment.worker = take_least_loaded();
}

uint32_t Steering::take_least_loaded() {
  const auto least = std::ranges::min_element(loads_);
  ++*least;
  return uint32_t(least - loads_.begin());
}

void Steering::add_peer(const LinkAddress& link) {
  const auto* ipoib = std::get_if<IpoibAddress>(&link);
  if (ipoib == nullptr) return;
  Assignment& assignment = peers_[ipoib->gid];
  if (assignment.addresses++ == 0) assignment.worker = take_least_loaded();
}

void Steering::remove_peer(const LinkAddress& link) {
  const auto* ipoib = std::get_if<IpoibAddress>(&link);
  if (ipoib == nullptr) return;
  Assignment& assignment = peers_.at(ipoib->gid);
  if (--assignment.addresses != 0) return;
  --loads_[assignment.worker];
  peers_.erase(ipoib->gid);
}

size_t Steering::worker_of(const LinkAddress& link) const {
  const auto* ipoib = std::get_if<IpoibAddress>(&link);
  if (ipoib == nullptr || !is_active()) return 0;
  const auto found = peers_.find(ipoib->gid);
  return found == peers_.end() ? BytewiseHash{}(ipoib->gid) % loads_.size() : found->second.worker;
}

void Steering::note_pull(Instant now) {
  if (is_active() && !spread_at_) spread_at_ = now + spread_delay;
}

bool Steering::take_due_spread(Instant now) {
  if (!spread_at_ || now < *spread_at_) return false;
  spread_at_.reset();
  return true;
}

void Steering::note_arp_request(Instant now) { locks_needed_until_ = now + locking_time; }

}  // namespace ipoib::neighbour
