#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "control/link/interface.hpp"
#include "datapath/routing_plan.hpp"
#include "linux/forwarding.hpp"
#include "linux/listener.hpp"

namespace ipoib {

// The engine's interfaces as Linux's routing sees them: their names, addresses and sysctls.
class RoutedLinks : Pinned {
 public:
  struct Link {
    Interface* interface = nullptr;  // null if it is not the engine's
    bool is_shared = false;
    std::string name;
    uint32_t mtu = 0;
    std::vector<IpPrefix> addresses;  // in Linux's order
    kernel::LinkSysctls sysctls;
  };

  void attach(int ifindex, Interface& interface, bool is_shared);
  void detach(int ifindex);
  void on_link(const kernel::Link& link);
  // `is_news`: it is not from the first dump.
  void on_address(int ifindex, const IpPrefix& address, bool added, bool is_news);
  // A negative ifindex is for all.
  void read_again(int ifindex);

  // Reads the sysctls of a few.
  void advance(Instant now);
  bool has_work() const { return has_changed_ || !unread_.empty(); }
  bool take_changed() { return std::exchange(has_changed_, false); }

  // By ifindex.
  std::map<int, const Link*> attached() const;
  // All of its place in the plan but the rules.
  RoutingPlan::Link settings_of(const Link& link) const;
  bool errors_use_inbound_address() const { return errors_use_inbound_address_; }
  // The setting that makes it drop packets for that reason, as "net.ipv4.conf.all.rp_filter = 1".
  // Empty if there is none.
  std::string sysctl_behind(Drop reason, const Interface& interface, Family family) const;

 private:
  void read(Link& link);
  bool linux_forwards(const Link& link, Family family) const;
  bool engine_forwards(const Link& link, Family family) const;

  std::map<int, Link> links_;  // all of Linux's, by ifindex
  std::set<int> attached_;
  std::set<int> unread_;
  kernel::LinkSysctls all_;
  bool errors_use_inbound_address_ = false;
  Instant next_poll_{};
  int last_polled_ = 0;
  bool has_changed_ = false;
};

}  // namespace ipoib
