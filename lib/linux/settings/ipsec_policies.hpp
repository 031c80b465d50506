#pragma once

#include <optional>
#include <set>

#include "linux/settings/subscription.hpp"
#include "protocol/wire/ip_address.hpp"

namespace ipoib::kernel {

// The addresses of the packets that an IPsec policy may concern.
struct IpsecSelector {
  IpPrefix source;
  IpPrefix destination;

  auto operator<=>(const IpsecSelector&) const = default;
};

// Nothing unless the message is of a policy that encrypts or refuses packets in transit.
std::optional<IpsecSelector> parse_ipsec_policy(const Message& message);

// Shortens prefixes, the longest first, until no more than `most` selectors cover what these did.
// It leaves one for each IP version at least.
void coarsen(std::set<IpsecSelector>& selectors, size_t most);

struct IpsecPolicies {
  std::set<IpsecSelector> selectors;
  bool is_coarsened = false;
  bool blocks_by_default = false;  // `ip xfrm policy setdefault`

  bool operator==(const IpsecPolicies&) const = default;
};

// Those that bear on transit, in `most` selectors at most. Throws Error.
IpsecPolicies read_ipsec_policies(size_t most);
// Where Linux announces their changes.
Subscription::Settings ipsec_news();

}  // namespace ipoib::kernel
