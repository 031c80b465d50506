#pragma once

#include <deque>
#include <map>
#include <set>
#include <unordered_map>

#include "control/link/link_context.hpp"
#include "control/link/waiting_frames.hpp"
#include "protocol/fabric/paths.hpp"

namespace ipoib {

// Turns neighbours' link addresses into next hops: a path and an address handle for each GID.
// A hop is always made from a neighbour's present address, so a late path cannot undo a move.
class Peers : Pinned, private fabric::Paths::Listener {
 public:
  // Connected mode, which may replace a peer's UD hop with an RC one.
  class Transport {
   public:
    virtual NextHop hop_for(const IpAddress& address, const IpoibAddress& link,
                            NextHop datagram) = 0;
    // No neighbour has that link address any more.
    virtual void release(const IpoibAddress& link) = 0;
    // The path to that GID has a new LID, or is gone.
    virtual void on_path_changed(const Gid& gid) = 0;

   protected:
    ~Transport() = default;
  };

  Peers(const LinkContext& context, uint64_t seed);
  ~Peers();

  void bind(const IpAddress& address, const IpoibAddress& link);
  void unbind(const IpAddress& address);
  void send(const neighbour::Frame& frame, const IpoibAddress& to);

  // Whether anything was sent to that QP's addresses since the last call.
  bool take_used(const Gid& gid, Qpn qpn);

  void set_transport(Transport* transport) { transport_ = transport; }
  void set_datagram_mtu(uint16_t mtu) { datagram_mtu_ = mtu; }
  void publish(const Gid& gid);
  void publish_all();
  // Queued ARP and ND frames may carry addresses that are no longer ours.
  void drop_waiting_frames();
  void on_lid_sample(const IpAddress& source, Lid lid);
  // Has the path checked if it does not lead to that LID.
  void on_heard_from(const Gid& gid, Lid lid);
  void advance();

  fabric::Paths& paths() { return paths_; }
  const fabric::Paths& paths() const { return paths_; }

 private:
  struct Peer {
    std::set<IpAddress> addresses;
    std::optional<AddressHandles::Slot> slot;
    Lid lid{};
    uint16_t mtu = 0;
    WaitingFrames frames;
    Instant needed_until{};  // if it has no addresses
  };

  void path_ready(const Gid& gid, const PathRecord& record, Instant now) override;
  void path_failed(const Gid& gid, std::string_view cause, Instant now) override;

  Peer* find_or_add(const Gid& gid);
  bool is_reachable(const Gid& gid, Peer& peer);
  void publish(const IpAddress& address, const Peer& peer);
  void release_if_unused(const Peer& peer, const IpoibAddress& link);
  void linger(const Gid& gid, Peer& peer);

  LinkContext context_;
  Transport* transport_ = nullptr;
  fabric::Paths paths_;
  uint16_t datagram_mtu_ = UINT16_MAX;
  std::unordered_map<IpAddress, IpoibAddress, BytewiseHash> links_;
  std::map<Gid, Peer> peers_;
  std::deque<std::pair<Instant, Gid>> lingering_;
  RareLog log_;
};

}  // namespace ipoib
