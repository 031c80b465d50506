#pragma once

#include "base/token_bucket.hpp"
#include "datapath/interface_views.hpp"
#include "protocol/wire/icmp.hpp"

namespace ipoib {

// Makes the ICMP that a worker sends itself: errors, and echo replies where there is no host.
class IcmpResponder : Pinned {
 public:
  // Each kind of error has its own allowance, so that a scan cannot silence path MTU discovery.
  static constexpr unsigned errors_per_second = 1000;
  static constexpr unsigned error_burst = 50;

  IcmpResponder(const Tables& tables, const InterfaceViews& views, Drops& drops)
      : tables_(tables), views_(views), drops_(drops) {}

  // Null if no error may be sent about this packet, or the rate limit is reached.
  rte_mbuf* make_error(const rte_mbuf* offender, IcmpError error, uint32_t detail,
                       rte_mempool* pool) noexcept;
  // Turns an echo request for us into its reply. False for any other packet.
  bool answer_echo(rte_mbuf* packet) const noexcept;

 private:
  const Tables& tables_;
  const InterfaceViews& views_;
  Drops& drops_;
  TokenBucket too_big_allowance_{errors_per_second, error_burst};
  TokenBucket error_allowance_{errors_per_second, error_burst};
};

}  // namespace ipoib
