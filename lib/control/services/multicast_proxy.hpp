#pragma once

#include <atomic>
#include <list>
#include <memory>

#include "control/topology.hpp"
#include "datapath/multicast_routes.hpp"
#include "protocol/services/reporter.hpp"

namespace ipoib {

// RFC 4605: a querier on each downstream interface, a reporter on the upstream one, and the routes
// that the workers replicate by.
class MulticastProxy : Pinned {
 public:
  struct Downstream {
    Interface& interface;
    Family family;
    services::Querier querier;
    bool forwards = false;
  };

  MulticastProxy(Context& context, Topology& topology, const config::MulticastProxy& settings);
  ~MulticastProxy();

  const config::MulticastProxy& settings() const { return settings_; }
  bool is_downstream(const Interface& interface) const;
  bool uses(const Interface& one) const { return &one == &upstream_ || is_downstream(one); }
  const std::atomic<const MulticastRoutes*>& routes() const { return published_; }
  const std::list<Downstream>& downstream() const { return downstream_; }
  std::list<Downstream>& downstream() { return downstream_; }

  void on_message(const Interface& interface, Bytes packet);
  void advance();

 private:
  void add_downstream(Interface& interface, Family family);
  services::Reporter make_reporter(uint64_t seed);
  void send(const Interface& interface, const MembershipMessage& message);
  void on_channel(const services::Channel& channel, bool wanted);
  void list_own_host(const Interface& interface, MulticastRoutes& routes) const;
  void publish();

  const Instant& now_;
  Injector& injector_;
  Drops& drops_;
  Rcu& rcu_;
  config::MulticastProxy settings_;
  Interface& upstream_;
  std::array<services::Reporter, 2> reporters_;  // by Family
  std::list<Downstream> downstream_;
  std::map<IpAddress, unsigned> joined_upstream_;  // once for each channel of each downstream link
  std::shared_ptr<const MulticastRoutes> routes_;
  std::atomic<const MulticastRoutes*> published_{nullptr};
  bool is_stale_ = false;
  uint64_t group_changes_ = 0;
  Instant next_publication_{};
};

}  // namespace ipoib
