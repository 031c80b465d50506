#pragma once

#include <functional>
#include <map>

#include "protocol/fabric/timing.hpp"
#include "protocol/services/saved_services.hpp"
#include "protocol/wire/membership.hpp"

namespace ipoib::services {

// A group and one source, or the unspecified address for any source.
using Channel = std::pair<IpAddress, IpAddress>;

// The router's part of IGMP or MLD on one link. As RFC 5790 allows, a listener that excludes some
// sources is taken to want all.
class Querier {
 public:
  static constexpr size_t most_channels = 8192;

  struct Callbacks {
    std::function<void(const MembershipMessage&)> send;
    std::function<void(const Channel&, bool wanted)> changed;
    std::function<bool(const IpAddress& group)> carries;
  };

  explicit Querier(Callbacks callbacks) : callbacks_(std::move(callbacks)) {}

  // nullopt while the link is down or has no address. A change starts a new election.
  void set_address(const std::optional<IpAddress>& own, Instant now);
  // False if a record was ignored because the table is full.
  bool on_message(const MembershipMessage& message, Instant now);
  void advance(Instant now);

  SavedQuerier save(Instant now) const;
  // Before set_address(). One that was forwarding goes on, without waiting for an election.
  void inherit(const SavedQuerier& saved, Instant now);

  // Only the elected querier forwards to and from the link, so that two proxies neither loop nor
  // duplicate: RFC 4605 section 3.
  bool forwards(Instant now) const { return own_ && !rival_ && now >= forwards_from_; }
  std::optional<IpAddress> elected() const { return rival_ ? rival_ : own_; }
  // Each with the time at which its membership expires.
  const std::map<Channel, Instant>& channels() const { return channels_; }

 private:
  void on_query(const IpAddress& from, const GroupQuery& query, Instant now);
  bool on_record(const GroupRecord& record, Instant now);
  bool refresh(const Channel& channel, Instant now);
  bool keep(const Channel& channel, Instant lapses);
  void doubt(const Channel& channel, Instant now);
  void ask(const IpAddress& group, Duration response_time) const;

  static constexpr Duration own_interval = 125s;

  Callbacks callbacks_;
  std::optional<IpAddress> own_;
  std::optional<IpAddress> rival_;  // a querier with a lower address
  Instant rival_lapses_;
  Instant forwards_from_;
  bool was_elected_ = false;  // before a restart
  Instant next_query_;
  Instant last_query_;
  unsigned startup_queries_ = 0;
  Duration interval_ = own_interval;
  std::map<Channel, Instant> channels_;
  fabric::Agenda<Channel> lapses_;
  fabric::Agenda<IpAddress> second_queries_;
};

}  // namespace ipoib::services
