#pragma once

#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "infiniband/soft/host_link.hpp"
#include "protocol/wire/arp.hpp"
#include "protocol/wire/nd.hpp"

namespace ipoib::hca::soft {

// ARP and neighbour discovery for all the hosts, by the rules that Linux follows.
class HostNeighbours : Pinned {
 public:
  using Transmit = std::function<void(HostIndex, const IpoibAddress&, Bytes ip_packet)>;

  HostNeighbours(Subnet& subnet, HostLink& link, const std::vector<HostSpec>& specs,
                 Transmit transmit);

  // Throws Error if another host of the partition has one of the addresses.
  void check_free(const HostSpec& spec) const;
  void add(HostIndex host);
  // Those of its HostSpec.
  void claim_addresses(HostIndex host);
  void release_addresses(HostIndex host);
  void forget_all(HostIndex host) { caches_[host].clear(); }
  IpoibAddress own_address(HostIndex host) const;
  std::optional<IpoibAddress> lookup(HostIndex host, const IpAddress& address);

  void send(HostIndex host, const IpAddress& next_hop, Bytes ip_packet);
  void announce(HostIndex host);
  // With no host, the packet was multicast to the partition.
  void receive(std::optional<HostIndex> host, Pkey partition, const ArpPacket& arp);
  void receive(std::optional<HostIndex> host, Pkey partition, const NdPacket& nd);
  void advance();

 private:
  struct Key {
    IpAddress address;
    uint16_t partition = 0;

    bool operator==(const Key&) const = default;
  };
  struct Claim {
    IpoibAddress link;
    Instant at;
    uint64_t serial = 0;
  };
  // A broadcast changes the entry of every host that has one. To keep that from costing a step per
  // host, the newest of each kind is kept here, and a host catches up when it next looks.
  struct Overheard {
    Claim overriding;
    Claim ordinary;
  };
  struct Entry {
    IpAddress address;
    std::optional<IpoibAddress> link;
    Instant changed_at;
    Instant reachable_until;
    uint64_t heard_up_to = 0;
    std::optional<Instant> next_probe;
    uint8_t probes = 0;
    std::vector<std::vector<uint8_t>> held;
  };
  struct Timer {
    HostIndex host = 0;
    IpAddress address;
  };

  std::optional<IpAddress> own_ip(HostIndex host, Family family) const;
  std::optional<HostIndex> owner(std::optional<HostIndex> receiver, Pkey partition,
                                 const IpAddress& address) const;
  Entry* find(HostIndex host, const IpAddress& address);
  Entry& find_or_create(HostIndex host, const IpAddress& address);
  void set_all_multicast(Pkey partition, const IpAddress& address, const IpoibAddress& link,
                         bool overrides);
  static void consider(Entry& entry, const IpoibAddress& link, Instant at, bool overrides);
  void learn(HostIndex host, Entry& entry, const IpoibAddress& link, bool overrides);
  void release(HostIndex host, Entry& entry);
  void confirm(Entry& entry);
  void schedule(HostIndex host, Entry& entry, Duration wait);
  void probe(HostIndex host, Entry& entry);
  void answer(HostIndex host, const ArpPacket& request);
  void answer(HostIndex host, const NdPacket& solicitation);
  void send_arp(HostIndex host, const std::optional<IpoibAddress>& to, const ArpPacket& arp);
  void send_nd(HostIndex host, const std::optional<IpoibAddress>& to, const NdPacket& nd);
  void advertise_to_all(HostIndex host, const IpAddress& own);

  Subnet& subnet_;
  HostLink& link_;
  const std::vector<HostSpec>& specs_;
  Transmit transmit_;
  std::vector<std::vector<Entry>> caches_;  // by host
  std::unordered_map<Key, HostIndex, BytewiseHash> owners_;
  std::unordered_map<Key, Overheard, BytewiseHash> overheard_;
  uint64_t last_serial_ = 0;
  std::multimap<Instant, Timer> timers_;
};

}  // namespace ipoib::hca::soft
