#pragma once

#include <set>

#include "base/handle.hpp"
#include "base/time.hpp"
#include "linux/listener.hpp"
#include "linux/messages.hpp"

namespace ipoib::kernel {

// Follows the multicast groups that the host has joined. Netlink announces none before Linux 6.13,
// so it reads /proc: when asked to, and periodically for the joins that send no IGMP or MLD report.
class Memberships {
 public:
  explicit Memberships(Listener& listener);

  void watch(int ifindex);
  void unwatch(int ifindex);
  void may_have_changed() { hinted_ = true; }
  void advance(Instant now);

 private:
  std::set<Membership> read();

  Listener& listener_;
  FileDescriptor igmp_;
  FileDescriptor igmp6_;  // absent where IPv6 is
  std::set<int> watched_;
  std::set<Membership> joined_;
  bool hinted_ = false;
  Instant last_read_;
  Duration period_{};
};

}  // namespace ipoib::kernel
