#pragma once

#include <cstdint>
#include <vector>

#include "base/time.hpp"
#include "base/token_bucket.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib::neighbour {

// Rate limit on resolving new addresses. An answer returns its token, so only unanswered requests
// count and real hosts resolve at any rate. When a scan has emptied the bucket, a second one admits
// addresses that are retried soon after a refusal, as a real sender retransmits.
class Admission {
 public:
  bool admit(const IpAddress& ip, Instant now);
  void on_answer() { budget_.give_back(); }
  void advance(Instant now);

 private:
  struct Refusal {
    uint16_t tick = 0;
    uint16_t fingerprint = 0;
    enum class Kind : uint8_t { none, waiting, served } kind = Kind::none;
  };

  bool admit_from_reserve(const IpAddress& ip, Instant now);

  TokenBucket budget_{250, 4096};
  TokenBucket reserve_{250, 256};
  std::vector<Refusal> refusals_;  // indexed by hash, and allocated only during a scan
  Instant forget_at_;
};

}  // namespace ipoib::neighbour
