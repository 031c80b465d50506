#pragma once

#include <set>
#include <vector>

#include "net/bindings.hpp"
#include "net/port_state.hpp"
#include "net/translation.hpp"

namespace ipoib::net {

// The slow path of Ethernet emulation, on the control thread: it handles what the burst calls punt,
// and sends gratuitous ARP and NA for the application when our link address changes.
class L2Emulation : Pinned {
 public:
  L2Emulation(Context& context, IpoibInterface& interface, PortState& state, size_t receive_queues);

  // Returns whether it left some for the next step.
  bool read_punts();
  void advance();

 private:
  struct Activity {
    uint64_t polls = 0;
    Instant polled{};
  };

  void receive(Receiver& receiver, rte_mbuf* packet);
  std::optional<MacAddress> mac_for(const Mention& mention, Lid lid);
  void send_message(rte_mbuf* packet);
  void send_report(size_t queue, rte_mbuf* packet);
  void hold(size_t queue, const WaitingPacket& waiting);
  size_t queue_for(const MacAddress& peer) const;
  IpoibAddress own_address(size_t queue) const;
  void follow_subscriptions();
  void follow_own_address();

  Context& context_;
  IpoibInterface& interface_;
  PortState& state_;
  Bindings bindings_;
  std::vector<Activity> activity_;  // of each RX queue
  std::set<IpAddress> joined_;
  std::optional<uint64_t> changes_followed_;
  // Our QPNs, GID and LID. Empty while the link is down.
  std::tuple<std::vector<Qpn>, Gid, Lid> identity_;
  unsigned announcements_left_ = 0;
  Instant next_announcement_{};
  RareLog report_log_;
};

}  // namespace ipoib::net
