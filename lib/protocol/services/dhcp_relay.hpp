#pragma once

#include <variant>
#include <vector>

#include "base/token_bucket.hpp"
#include "protocol/wire/dhcp.hpp"

namespace ipoib::services {

// The relay agent of one link: RFC 1542 section 4 and RFC 4390. It keeps nothing about clients and
// reads no option, so the hardware address may be empty and the client identifier stays as it is.
class DhcpRelay {
 public:
  static constexpr int messages_per_second = 1000;  // in each direction
  static constexpr int burst = 250;
  static constexpr uint8_t most_hops = 16;

  enum class Refusal : uint8_t { looped, unknown_server, too_fast };
  struct Datagram {
    std::vector<uint8_t> packet;
    // Set for an Ethernet client that cannot answer ARP yet and did not set the broadcast flag.
    std::optional<MacAddress> mac;
  };
  using Outcome = std::variant<Refusal, std::vector<Datagram>>;

  DhcpRelay(LinkType link, std::vector<IpAddress> servers)
      : link_(link), servers_(std::move(servers)) {}

  // `own` is our address on the clients' link. A request is to be routed to each server.
  Outcome on_request(DhcpMessage message, const IpAddress& own, Instant now);
  // A reply is to be sent on the clients' link.
  Outcome on_reply(const DhcpMessage& message, const IpAddress& source, Instant now);

  uint64_t requests() const { return requests_; }
  uint64_t replies() const { return replies_; }

 private:
  LinkType link_;
  std::vector<IpAddress> servers_;
  TokenBucket request_pace_{messages_per_second, burst};
  TokenBucket reply_pace_{messages_per_second, burst};
  uint64_t requests_ = 0;
  uint64_t replies_ = 0;
};

}  // namespace ipoib::services
