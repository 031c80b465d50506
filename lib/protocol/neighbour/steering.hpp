#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "base/time.hpp"
#include "protocol/wire/link_address.hpp"

namespace ipoib::neighbour {

// Assigns each peer port to a worker, whose QPN that peer is then told. A broadcast from an IP
// address of ours makes all peers cache the first worker's QPN. That is called a pull here, and
// after one they must be told their own worker's again.
class Steering {
 public:
  // A new count assigns every peer afresh.
  void set_worker_count(size_t count);
  bool is_active() const { return loads_.size() > 1; }

  // Once for each IP address of the peer.
  void add_peer(const LinkAddress& link);
  void remove_peer(const LinkAddress& link);
  // A port that is no neighbour gets a worker by hash.
  size_t worker_of(const LinkAddress& link) const;

  void note_pull(Instant now);
  // True once, shortly after one or more pulls.
  bool take_due_spread(Instant now);

  // A broadcast ARP request pulls only the entries that are not locked: see LockRenewer.
  void note_arp_request(Instant now);
  bool needs_locks(Instant now) const { return is_active() && now < locks_needed_until_; }

 private:
  struct Assignment {
    uint32_t worker = 0;
    uint32_t addresses = 0;
  };

  uint32_t take_least_loaded();

  std::map<Gid, Assignment> peers_;
  std::vector<size_t> loads_{0};
  std::optional<Instant> spread_at_;
  Instant locks_needed_until_;
};

}  // namespace ipoib::neighbour
