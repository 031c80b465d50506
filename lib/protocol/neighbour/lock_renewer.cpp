#include "protocol/neighbour/lock_renewer.hpp"

namespace ipoib::neighbour {
namespace {

// Under Linux's locktime, with room for a late tick.
constexpr Duration round_interval = 800ms;
// As many as the rate limit lets through in one round. Any more are moved back by our probes.
constexpr size_t most_locked_peers = 4096;

}  // namespace

void LockRenewer::advance(Instant now) {
  if (waiting_.empty() && now >= next_round_ && steering_.needs_locks(now)) start_round(now);
  while (!waiting_.empty() && renewals_.take(now)) {
    const auto [peer, own] = waiting_.extract(waiting_.begin()).value();
    // Since the round began, another gateway may have taken the address over.
    if (own_.is_undisputed(own)) sender_.renew_lock(own, peer);
  }
}

void LockRenewer::start_round(Instant now) {
  next_round_ = now + round_interval;
  for (const auto& [ip, link] : cache_.active_ipv4(now - active_time, most_locked_peers)) {
    if (sender_.worker_for(link) == 0) continue;
    if (const auto own = own_.source_for(ip)) waiting_.emplace(link, *own);
  }
}

}  // namespace ipoib::neighbour
