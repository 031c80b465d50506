#pragma once

#include <vector>

#include "control/link/injector.hpp"
#include "control/link/link_context.hpp"
#include "protocol/neighbour/listener.hpp"

namespace ipoib {

// ARP and ND frames that wait for a path or a join. They are kept as bytes, so that a backlog at
// the SA does not use up the buffers that neighbours with paths need.
class WaitingFrames {
 public:
  void add(const LinkContext& link, const neighbour::Frame& frame, Qpn to) {
    if (frames_.size() == capacity) {
      link.drops.count_on(link.interface.id(), Drop::hold_queue_full);
      frames_.erase(frames_.begin());
    }
    frames_.push_back(
        {{frame.payload.begin(), frame.payload.end()}, frame.ether_type, to, frame.worker});
  }

  void send(Injector& injector, InterfaceId interface, uint32_t slot, uint16_t mtu) {
    for (const Frame& frame : std::exchange(frames_, {})) {
      injector.send(frame.worker, interface, frame.type, frame.payload,
                    NextHop::datagram(slot, frame.to, mtu));
    }
  }

  void drop(const LinkContext& link, Drop reason) {
    link.drops.count_on(link.interface.id(), reason, std::exchange(frames_, {}).size());
  }

 private:
  static constexpr size_t capacity = 8;

  struct Frame {
    std::vector<uint8_t> payload;
    EtherType type;
    Qpn to;
    size_t worker;
  };

  std::vector<Frame> frames_;
};

}  // namespace ipoib
