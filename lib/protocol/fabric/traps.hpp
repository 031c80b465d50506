#pragma once

#include <array>
#include <functional>

#include "protocol/fabric/sa_client.hpp"

namespace ipoib::fabric {

// One port's subscriptions to traps 64 to 67. Reports arrive through SaClient::on_mad, which checks
// their sender and answers them. They only speed recovery up: they may be refused, lost or
// repeated.
class Traps : Pinned {
 public:
  using Handler = std::function<void(Trap, const Gid&, Instant)>;

  // It subscribes only if `owns_reports`, and again whenever the client's port or SM changes.
  Traps(SaClient& sa, bool owns_reports, Handler handler);
  ~Traps();

  // After a client-reregister event, or any other sign that the SM has forgotten us.
  void refresh(Instant now);
  // Before exit, so that the SM does not report to nobody. The requests leave at once if it
  // answers.
  void unsubscribe(Instant now);
  void advance(Instant now);

  bool subscribed() const { return accepted_ == requests_.size(); }

 private:
  void subscribe_next(Instant now);

  SaClient& sa_;
  bool wanted_;
  std::optional<SaPort> port_;
  std::array<SaClient::Ticket, 4> requests_;
  size_t accepted_ = 0;
  uint32_t refusals_ = 0;
  Instant retry_at_ = Instant::min();
};

}  // namespace ipoib::fabric
