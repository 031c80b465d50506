#pragma once

#include <map>

#include "protocol/fabric/groups.hpp"
#include "protocol/wire/link_address.hpp"

namespace ipoib::fabric {

// The groups of other hosts that an interface must hear.
struct AllMulticast {
  bool solicitations = false;  // solicited-node groups
  bool routable = false;       // whatever a router may forward
  bool local = false;          // 224.0.0.0/24
  // Any group that has one of these MACs on Ethernet. Sorted.
  std::vector<MacAddress> macs;

  bool operator==(const AllMulticast&) const = default;
};

// Stands in for promiscuous mode (RFC 4391 section 11): joins the groups that others create, as a
// non-member, so that it neither creates a group nor keeps one alive.
//
// Traps tell of new groups at once. A sweep finds those that are older than we are, or whose trap
// was lost. It asks for one multicast LID after another, since each such answer fits one MAD, and
// an SA hands out the lowest free LID.
class GroupScanner : Pinned {
 public:
  static constexpr size_t most_groups = 8192;  // of each kind
  static constexpr Duration sweep_interval = 1min;
  static constexpr unsigned longest_gap = 256;  // a sweep ends after this many unused LIDs in a row

  GroupScanner(SaClient& sa, Groups& groups) : sa_(sa), groups_(groups) {}

  void want(const AllMulticast& wanted, Instant now);
  void on_trap(Trap trap, const Gid& mgid, Instant now);
  // After want(): takes up the groups that were heard before a restart, without a sweep.
  void inherit(const SavedGroups& saved, Instant now);
  // After anything that may have cost us traps.
  void sweep_soon() { next_question_ = {}; }
  void advance(Instant now);

  // The solicited-node groups that have appeared since the last call.
  std::vector<IpAddress> take_new_solicited() { return std::exchange(new_solicited_, {}); }

 private:
  bool is_wanted(const Gid& mgid) const;
  void add(const Gid& mgid, Instant now);
  void remove_if(const std::function<bool(const Gid&, bool seen)>& is_gone, Instant now);
  void remove(const Gid& mgid, Instant now);
  void on_answer(const SaMessage& answer, Instant now);

  static constexpr uint16_t first_mlid = uint16_t(first_multicast_lid);

  SaClient& sa_;
  Groups& groups_;
  AllMulticast wanted_;
  std::map<Gid, bool> seen_;  // each joined group, and whether this sweep has met it
  std::array<size_t, 2> counts_{};
  std::vector<IpAddress> new_solicited_;
  SaClient::Ticket question_;
  Instant next_question_{};
  uint16_t mlid_ = first_mlid;
  unsigned gap_ = 0;
};

}  // namespace ipoib::fabric
