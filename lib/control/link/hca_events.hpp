#pragma once

#include <deque>
#include <optional>
#include <set>

#include "device/infiniband/hca.hpp"

namespace ipoib {

// An HCA's asynchronous events. It remembers which QPs have raised LAST_WQE_REACHED, since a QP
// raises that only once, and one that fails does so before anyone waits for it.
class HcaEvents : Pinned {
 public:
  explicit HcaEvents(hca::Hca& hca) : hca_(hca) {}

  std::optional<hca::Event> next();
  bool has_reached_last_wqe(Qpn qpn);
  // Once the QP is reset or destroyed, so that its events are not blamed on the QPN's next user.
  void forget(Qpn qpn);

 private:
  void read();

  hca::Hca& hca_;
  std::deque<hca::Event> unread_;
  std::set<Qpn> at_last_wqe_;
};

}  // namespace ipoib
