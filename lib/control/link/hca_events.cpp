#include "control/link/hca_events.hpp"

namespace ipoib {

void HcaEvents::read() {
  while (const std::optional<hca::Event> event = hca_.next_event()) {
    if (event->type == IBV_EVENT_QP_LAST_WQE_REACHED) at_last_wqe_.insert(event->qpn);
    unread_.push_back(*event);
  }
}

std::optional<hca::Event> HcaEvents::next() {
  if (unread_.empty()) read();
  if (unread_.empty()) return std::nullopt;
  const hca::Event event = unread_.front();
  unread_.pop_front();
  return event;
}

bool HcaEvents::has_reached_last_wqe(Qpn qpn) {
  read();
  return at_last_wqe_.contains(qpn);
}

void HcaEvents::forget(Qpn qpn) {
  read();
  at_last_wqe_.erase(qpn);
  std::erase_if(unread_, [&](const hca::Event& event) { return event.qpn == qpn; });
}

}  // namespace ipoib
