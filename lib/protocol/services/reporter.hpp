#pragma once

#include <set>

#include "protocol/services/querier.hpp"

namespace ipoib::services {

// The host's part of IGMP or MLD on the upstream link, for all that the downstream links want:
// RFC 4605 section 4.1.
class Reporter {
 public:
  using Send = std::function<void(const MembershipMessage&)>;

  Reporter(Send send, uint64_t seed) : send_(std::move(send)), random_(seed) {}

  // nullopt while the link is down. Any change reports every group again.
  void set_address(const std::optional<IpAddress>& own, Instant now);
  // Reference-counted: called once for each downstream link that joins or leaves.
  void change(const Channel& channel, bool wanted, Instant now);
  void on_message(const MembershipMessage& message, Instant now);
  void advance(Instant now);

 private:
  void schedule(const IpAddress& group, Instant due);
  void announce(const IpAddress& group, Instant now);
  void describe(const IpAddress& group, bool is_change, std::vector<GroupRecord>& records) const;
  void send(std::vector<GroupRecord> records, Instant now) const;

  Send send_;
  fabric::Random random_;
  std::optional<IpAddress> own_;
  std::map<IpAddress, std::map<IpAddress, unsigned>> groups_;  // each one's sources
  struct Pending {
    Instant due;
    unsigned changes = 0;  // reports of a change still to send
  };
  std::map<IpAddress, Pending> pending_;
  fabric::Agenda<IpAddress> agenda_;
  uint8_t old_version_ = 2;
  Instant old_querier_lapses_{};
};

}  // namespace ipoib::services
