#pragma once

#include <set>
#include <utility>

#include "base/time.hpp"
#include "base/token_bucket.hpp"
#include "protocol/neighbour/cache.hpp"
#include "protocol/neighbour/own_addresses.hpp"
#include "protocol/neighbour/sender.hpp"
#include "protocol/neighbour/steering.hpp"

namespace ipoib::neighbour {

// Keeps active peers on their workers while we broadcast ARP requests.
//
// A Linux host takes the sender's link address from any request that it overhears, unless its entry
// has changed within `locktime` (1 s). Moving peers back afterwards is not enough: their locks
// expire together, and the next request puts most of them on one worker again. So while requests
// are being sent, each peer's entry is changed more often than that. Repeating the same address is
// no change, so it takes two gratuitous ARPs: the first worker's QPN, and at once the peer's own.
class LockRenewer {
 public:
  LockRenewer(Sender& sender, const Steering& steering, const OwnAddresses& own, const Cache& cache)
      : sender_(sender), steering_(steering), own_(own), cache_(cache) {}

  void advance(Instant now);

 private:
  void start_round(Instant now);

  Sender& sender_;
  const Steering& steering_;
  const OwnAddresses& own_;
  const Cache& cache_;
  // Each peer with our address on its subnet. Sorted, so that a peer keeps its place in the round.
  std::set<std::pair<LinkAddress, IpAddress>> waiting_;
  Instant next_round_;
  TokenBucket renewals_{6400, 128};
};

}  // namespace ipoib::neighbour
