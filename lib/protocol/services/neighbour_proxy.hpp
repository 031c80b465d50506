#pragma once

#include <array>
#include <map>
#include <set>

#include "base/token_bucket.hpp"
#include "protocol/fabric/timing.hpp"
#include "protocol/neighbour/resolver.hpp"
#include "protocol/services/saved_services.hpp"

namespace ipoib::services {

// Proxy ARP and ND between two links that share subnets. It learns which link each host is on, and
// answers for a host only on the other link, and only just after hearing from it.
//
// Everything that the two resolvers send carries a ProxyMark. No proxy answers a marked request or
// learns from another proxy's answer, so any number of them can join the same two links.
class NeighbourProxy : Pinned {
 public:
  static constexpr size_t most_hosts = 65536;
  static constexpr size_t most_open_questions = 8192;  // target addresses with a request pending

  struct Host {
    LinkType side{};
    Instant heard;
    bool is_gateway = false;          // another proxy, which answers for itself on both links
    std::optional<Instant> rivalled;  // first seen on the other link, and not on `side` since
  };
  // Called with a host's link, or with nullopt when its entry is removed.
  using OnLocated = std::function<void(const IpAddress&, std::optional<LinkType>)>;

  NeighbourProxy(neighbour::Resolver& ethernet, neighbour::Resolver& infiniband,
                 std::vector<IpPrefix> subnets, OnLocated on_located);
  ~NeighbourProxy();

  // An ARP or ND message, which that link's resolver must already have processed.
  void on_message(LinkType side, EtherType type, Bytes message, Instant now);
  // A packet awaits resolution of the address on that link: solicits it on the other link too.
  void on_miss(LinkType side, const IpAddress& ip, Instant now);
  // A host on InfiniBand made this solicited-node group, and has sent to it before we could join.
  void on_unheard_solicitation(const IpAddress& group, Instant now);
  void advance(Instant now);

  std::vector<SavedHost> save(LinkType side) const;
  // While that link is up, each advance() enters a batch of them. Those on Ethernet are announced
  // on InfiniBand, where hosts have them under our old QPN.
  void inherit(LinkType side, std::vector<SavedHost> hosts) {
    inherited_.at(size_t(side)) = std::move(hosts);
  }

  bool covers(const IpAddress& ip) const;
  const std::map<IpAddress, Host>& hosts() const { return hosts_; }

 private:
  struct Asker {
    LinkType side{};
    IpAddress ip;                     // unspecified in duplicate address detection
    std::optional<LinkAddress> link;  // none if the answer is multicast

    bool operator==(const Asker&) const = default;
  };

  Host& add(const IpAddress& ip, LinkType side, Instant now);
  void adopt_batch(LinkType side, Instant now);
  void announce_inherited(Instant now);
  void on_claim(LinkType side, const IpAddress& ip, ProxyMark mark, Instant now);
  void on_question(const IpAddress& target, const Asker& asker, Instant now);
  void answer(const IpAddress& target, const Asker& asker, Instant now);
  void answer_waiting(const IpAddress& ip, const Host& host, Instant now);
  void check(const IpAddress& ip, Instant now);
  bool is_own(const IpAddress& ip) const;
  neighbour::Resolver& on(LinkType side) const { return *resolvers_.at(size_t(side)); }

  std::array<neighbour::Resolver*, 2> resolvers_;  // by LinkType
  std::vector<IpPrefix> subnets_;
  OnLocated on_located_;
  std::map<IpAddress, Host> hosts_;
  std::set<std::pair<IpAddress, IpAddress>> by_group_;  // solicited-node group, and host
  fabric::Agenda<IpAddress> checks_;
  std::map<IpAddress, std::vector<Asker>> questions_;
  fabric::Agenda<IpAddress> question_lapses_;
  std::array<std::vector<SavedHost>, 2> inherited_;           // by LinkType
  fabric::Agenda<std::pair<IpAddress, bool>> announcements_;  // and whether it is the repeat
  TokenBucket announcement_rate_{6400, 128};
};

}  // namespace ipoib::services
