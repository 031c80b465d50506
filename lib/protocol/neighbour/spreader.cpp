#include "protocol/neighbour/spreader.hpp"

namespace ipoib::neighbour {
namespace {

// For any further address, the answer to the peer's own next probe does the steering.
constexpr size_t most_addresses_steered = 4;

}  // namespace

size_t Spreader::steer(const IpAddress& peer, const LinkAddress& link) {
  if (!steering_.is_active()) return 0;
  const std::vector<IpAddress> addresses = own_.known_to(peer, most_addresses_steered);
  for (const IpAddress& own : addresses) sender_.announce_to(own, peer, link);
  return addresses.size();
}

void Spreader::advance(Instant now) {
  if (steering_.take_due_spread(now)) {
    for (const Neighbour& neighbour : cache_.list(now)) {
      if (neighbour.worker != 0) waiting_.insert(neighbour.ip);
    }
  }
  while (!waiting_.empty() && frames_.allows(now)) {
    const IpAddress peer = take_next();
    const auto link = cache_.find(peer);
    for (size_t sent = link ? steer(peer, *link) : 0; sent > 0; --sent) frames_.book(now);
  }
}

// Round robin, so that frequent broadcasts do not starve the highest addresses.
IpAddress Spreader::take_next() {
  auto next = waiting_.upper_bound(last_);
  if (next == waiting_.end()) next = waiting_.begin();
  last_ = *next;
  waiting_.erase(next);
  return last_;
}

}  // namespace ipoib::neighbour
