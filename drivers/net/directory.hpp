#pragma once

#include <list>
#include <map>
#include <optional>
#include <vector>

#include "net/source_table.hpp"

namespace ipoib::net {

// The peers that a port has heard of, and the MAC that it gave each.
//
// A MAC comes from the port GUID, so it outlasts a new LID, a new QPN and a restart of either side.
// A new QPN at a known GID is a reboot if it claims a known peer's IP address, and otherwise
// another interface on that port, which gets a MAC of its own.
class Directory : Pinned {
 public:
  // Past either, the peer that has been silent longest makes room.
  static constexpr size_t default_capacity = 65536;
  static constexpr size_t most_on_one_port = SourceTable::ways;

  struct Peer {
    MacAddress mac;
    IpoibAddress link;
    Lid lid{};                         // 0 until it has sent to us
    uint32_t ordinal = 0;              // in order of arrival
    bool has_spoken = false;           // by ARP or ND, so `link` is what it advertises
    std::vector<IpAddress> addresses;  // its latest few
  };

  // No peer gets `own_mac`.
  Directory(SourceTable& sources, const MacAddress& own_mac, size_t capacity = default_capacity)
      : sources_(sources), own_mac_(own_mac), capacity_(capacity) {}

  // From ARP or ND. The LID is that of the message.
  const Peer& learn(const IpoibAddress& link, const IpAddress& address, Lid lid);
  // From a GRH, a path record or a third party, none of which changes a known peer's QPN. The LID
  // is 0 if it is not known.
  const Peer& locate(const Gid& gid, Origin origin);

  const Peer* find(const MacAddress& mac) const;
  size_t size() const { return peers_.size(); }
  // A port has 2^LMC LIDs.
  void set_lmc(uint8_t lmc) { lmc_ = lmc; }

 private:
  using Position = std::list<Peer>::iterator;

  std::optional<Position> recognise(const IpoibAddress& link, const IpAddress& address);
  Position add(const IpoibAddress& link);
  void erase(Position peer);
  void place(Peer& peer, Lid lid);

  SourceTable& sources_;
  MacAddress own_mac_;
  size_t capacity_;
  uint8_t lmc_ = 0;
  uint32_t arrivals_ = 0;
  std::list<Peer> peers_;  // the one heard last comes last
  std::map<MacAddress, Position> by_mac_;
  std::map<Gid, std::vector<Position>> by_port_;  // in the same order
};

}  // namespace ipoib::net
