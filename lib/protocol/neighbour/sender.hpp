#pragma once

#include <utility>
#include <vector>

#include "protocol/neighbour/listener.hpp"
#include "protocol/neighbour/steering.hpp"
#include "protocol/wire/arp.hpp"
#include "protocol/wire/nd.hpp"
#include "protocol/wire/proxy_mark.hpp"

namespace ipoib::neighbour {

// Builds and sends ARP for IPv4 addresses and ND for IPv6 ones. A unicast carries, and is sent
// from, the link address of that peer's worker; a multicast uses the first worker's. Nothing is
// sent unless is_ready().
class Sender {
 public:
  Sender(Listener& listener, const Steering& steering, bool is_router)
      : listener_(listener), steering_(steering), is_router_(is_router) {}

  void set_link(bool is_up) { is_up_ = is_up; }
  void set_links(std::vector<LinkAddress> links) { links_ = std::move(links); }
  void set_mark(ProxyMark mark) { mark_ = mark; }
  const std::vector<LinkAddress>& links() const { return links_; }
  bool is_ready() const { return is_up_ && !links_.empty(); }
  bool is_own(const LinkAddress& link) const;
  // The worker whose link address a message to there carries.
  size_t worker_for(const Destination& destination) const;

  // An ARP request or neighbour solicitation: unicast to `peer`, or else multicast.
  void solicit(const IpAddress& source, const IpAddress& target,
               const std::optional<LinkAddress>& peer = std::nullopt);
  // A unicast ARP request, for a caller that assigns peers to workers itself.
  void solicit_from(size_t worker, const IpAddress& source, const IpAddress& target,
                    const LinkAddress& peer);
  void answer(const IpAddress& own, const IpAddress& asker, const LinkAddress& asker_link);
  void set_router(bool is_router) { is_router_ = is_router; }
  // A gratuitous ARP, or an unsolicited neighbour advertisement with the Override flag.
  void announce(const IpAddress& own) { announce(own, is_router_); }
  void announce(const IpAddress& own, bool as_router);
  void announce_to(const IpAddress& own, const IpAddress& peer, const LinkAddress& peer_link);
  // Two gratuitous ARPs, which change the peer's entry and change it back: see LockRenewer.
  void renew_lock(const IpAddress& own, const LinkAddress& peer);
  // Proxy answer and announcement for a host on another link. `source` is an address of ours.
  void answer_for(const IpAddress& host, const IpAddress& source, const IpAddress& asker,
                  const LinkAddress& asker_link);
  void announce_for(const IpAddress& host, const IpAddress& source, bool overrides);
  // Adds our link address.
  void send(NdPacket packet, const Destination& destination, bool on_behalf = false);

 private:
  NdPacket advertisement(const IpAddress& own, const IpAddress& destination) const;
  void send(ArpPacket packet, const Destination& destination, bool on_behalf = false);
  void transmit(const ArpPacket& packet, const Destination& destination, size_t worker,
                ProxyMark mark);

  Listener& listener_;
  const Steering& steering_;
  bool is_router_;
  bool is_up_ = false;
  ProxyMark mark_ = ProxyMark::none;
  std::vector<LinkAddress> links_;
};

}  // namespace ipoib::neighbour
