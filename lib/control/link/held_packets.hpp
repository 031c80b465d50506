#pragma once

#include <bitset>
#include <list>
#include <map>
#include <vector>

#include "base/time.hpp"
#include "control/link/injector.hpp"

namespace ipoib {

// Punted packets whose next hop is unresolved. When there are too many, the oldest hop's are
// dropped: a real host answers in milliseconds, so an address scan cannot evict its first packet.
class HeldPackets : Pinned {
 public:
  static constexpr unsigned most_for_one_hop = 64;
  static constexpr Duration longest_wait = 5s;

  HeldPackets(Injector& injector, Drops& drops, unsigned most_buffers)
      : injector_(injector), drops_(drops), most_buffers_(most_buffers) {}

  void hold(size_t worker, const WaitingPacket& waiting, Instant now);
  bool has(InterfaceId interface, const IpAddress& next_hop) const {
    return by_hop_.contains({interface, next_hop});
  }
  // Injects them for sending. Those over the UD MTU stay while the hop's RC connection is pending.
  void release(InterfaceId interface, const IpAddress& next_hop, NextHop hop, LinkType link);
  // Has the workers drop them, with an ICMP host unreachable.
  void fail(InterfaceId interface, const IpAddress& next_hop, Drop reason);
  // Has the workers route them again.
  void reroute(InterfaceId interface, const IpAddress& next_hop);
  void discard(InterfaceId interface);
  // Drops those that came in by one of these interfaces.
  void discard_from(const std::bitset<max_interfaces>& interfaces);
  void advance(Instant now);

 private:
  using Key = std::pair<InterfaceId, IpAddress>;
  struct Held {
    rte_mbuf* packet;
    size_t worker;
  };
  struct Wait {
    Key key;
    Instant since;
    std::vector<Held> packets;
  };
  using Position = std::list<Wait>::iterator;

  std::vector<Held> take(Position wait);
  void discard(Position wait, Drop reason);

  Injector& injector_;
  Drops& drops_;
  unsigned most_buffers_;
  unsigned buffers_ = 0;
  std::list<Wait> by_age_;
  std::map<Key, Position> by_hop_;
};

}  // namespace ipoib
