#pragma once

#include <map>
#include <memory>
#include <vector>

#include "control/detour/linux_settings.hpp"
#include "linux/netfilter/ruleset_watcher.hpp"

namespace ipoib {

// Follows the ruleset, the IPsec policies, traffic control and stacked devices, each on its own
// thread, so that a wait for RTNL holds up only the last two.
class SettingsWatch : Pinned {
 public:
  SettingsWatch(EventLoop& loop, const std::vector<HostLink>& links);

  void set_links(const std::vector<HostLink>& links);
  // Until everything has been read once.
  void await();
  // Brings `settings` up to date. Returns whether a flow's fate may have changed.
  bool update(LinuxSettings& settings, bool follows_ruleset);

 private:
  using TrafficControlWatcher = kernel::Watcher<std::map<int, kernel::TrafficControl>>;

  kernel::Watcher<kernel::IpsecPolicies> ipsec_;
  TrafficControlWatcher traffic_control_;
  kernel::Watcher<std::vector<kernel::StackedDevice>> stacked_;
  netfilter::RulesetWatcher ruleset_;
  bool has_ruleset_changed_ = true;
};

}  // namespace ipoib
