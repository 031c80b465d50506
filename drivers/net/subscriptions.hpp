#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "protocol/fabric/group_scanner.hpp"
#include "protocol/wire/membership.hpp"

namespace ipoib::net {

// Which multicast groups the application wants.
//
// A MAC stands for 32 IPv4 groups, or for any IPv6 group with its last 32 bits. To join a group is
// to create it, which uses up a multicast LID for good. So only groups whose address is known are
// joined: from the application's IGMP and MLD reports, or from a MAC that has an obvious one. The
// rest of a MAC's groups are joined as a non-member, once someone else has created them.
class Subscriptions {
 public:
  static constexpr size_t most_macs = 1024;
  static constexpr size_t most_reported_groups = 1024;

  struct Wanted {
    std::set<IpAddress> joined;
    fabric::AllMulticast overheard;
  };

  // Any thread may call these.
  void set_list(std::vector<MacAddress> macs);
  void set_hears_all(bool hears_all);
  // False if there was no room for one of its groups.
  bool on_report(const MembershipMessage& report);
  Wanted wanted() const;
  uint64_t changes() const { return changes_.load(); }

 private:
  // Past this many, a group is kept until the application leaves it altogether.
  static constexpr size_t most_sources = 64;

  struct Interest {
    bool any_source = false;
    std::set<IpAddress> sources;
  };

  static void apply(const GroupRecord& record, Interest& interest);

  mutable std::mutex mutex_;
  std::vector<MacAddress> macs_;
  bool hears_all_ = false;
  std::map<IpAddress, Interest> reported_;
  std::atomic<uint64_t> changes_{0};
};

}  // namespace ipoib::net
