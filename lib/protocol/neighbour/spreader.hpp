#pragma once

#include <set>

#include "base/time.hpp"
#include "base/token_bucket.hpp"
#include "protocol/neighbour/cache.hpp"
#include "protocol/neighbour/own_addresses.hpp"
#include "protocol/neighbour/sender.hpp"
#include "protocol/neighbour/steering.hpp"

namespace ipoib::neighbour {

// Tells peers the QPN of their worker, by unicast gratuitous ARP or neighbour advertisement: one
// peer at once, or all of them, paced, after a broadcast has moved them to the first QP.
class Spreader {
 public:
  Spreader(Sender& sender, Steering& steering, const OwnAddresses& own, const Cache& cache)
      : sender_(sender), steering_(steering), own_(own), cache_(cache) {}

  // Returns the number of frames it took.
  size_t steer(const IpAddress& peer, const LinkAddress& link);
  void advance(Instant now);

 private:
  IpAddress take_next();

  Sender& sender_;
  Steering& steering_;
  const OwnAddresses& own_;
  const Cache& cache_;
  std::set<IpAddress> waiting_;
  IpAddress last_;
  TokenBucket frames_{2000, 32};
};

}  // namespace ipoib::neighbour
