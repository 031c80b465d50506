#pragma once

#include <optional>

#include "protocol/wire/ip_address.hpp"
#include "protocol/wire/link_address.hpp"

namespace ipoib::neighbour {

struct ArpRequest {
  IpAddress target;
  IpAddress asker;  // unspecified in a probe
  LinkAddress asker_link;
};

// Decides which addresses an interface answers for, where that is not just its own.
class AnswerPolicy {
 public:
  struct Proxied {
    bool is_router = false;

    bool operator==(const Proxied&) const = default;
  };

  // For any target. It may refuse now, and call Resolver::answer() later.
  virtual bool answers(const ArpRequest& request) = 0;
  // For an IPv6 target that is not the interface's own. The policy joins its solicited-node group.
  virtual std::optional<Proxied> proxied(const IpAddress& target) const = 0;

 protected:
  ~AnswerPolicy() = default;
};

}  // namespace ipoib::neighbour
